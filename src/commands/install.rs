//! The one install manifest.

use std::path::Path;

use anyhow::{Context, Result, ensure};

const MANIFEST: &str = include_str!("../../manifests/pod-checkpointer.yaml");
const USUAL_FOLDER: &str = "/run/containerd";
const USUAL_SOCKET: &str = "/run/containerd/containerd.sock";

/// The manifest as YAML, with its comments, and with another image or runtime's socket if given.
pub(crate) fn manifest(image: Option<&str>, socket: Option<&str>) -> Result<String> {
    let mut manifest = MANIFEST.to_owned();
    if let Some(image) = image {
        ensure!(is_made_of(image, "._-/:@[]"), "{image:?} is not an image's name");
        manifest =
            edit_line(&manifest, "image:", |_, indent| format!("{indent}image: \"{image}\""));
    }
    if let Some(socket) = socket.filter(|socket| *socket != USUAL_SOCKET) {
        let folder = Path::new(socket).parent().and_then(Path::to_str);
        let folder = folder.filter(|folder| *folder != "/" && is_made_of(socket, "._-/"));
        let folder = folder.with_context(|| format!("cannot mount the folder of {socket:?}"))?;
        manifest = edit_line(&manifest.replace(USUAL_FOLDER, folder), "image:", |line, indent| {
            format!("{line}\n{indent}args:\n{indent}  - --container-runtime-endpoint={socket}")
        });
    }
    Ok(manifest)
}

fn is_made_of(word: &str, signs: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

/// `edit` gets the line that has this key, and its indent.
fn edit_line(yaml: &str, key: &str, edit: impl Fn(&str, &str) -> String) -> String {
    let lines = yaml.lines().map(|line| match line.split_once(key) {
        Some((indent, _)) if indent.trim().is_empty() => edit(line, indent) + "\n",
        _ => format!("{line}\n"),
    });
    lines.collect()
}
