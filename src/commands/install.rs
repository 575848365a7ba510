//! The one install manifest.

use anyhow::{Result, ensure};

const MANIFEST: &str = include_str!("../../manifests/pod-checkpointer.yaml");

/// The manifest as YAML, with its comments, and with another image if one is given.
pub(crate) fn manifest(image: Option<&str>) -> Result<String> {
    let Some(image) = image else { return Ok(MANIFEST.to_owned()) };
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    ensure!(!image.is_empty() && image.chars().all(allowed), "{image:?} is not an image's name");
    let lines = MANIFEST.lines().map(|line| match line.split_once("image: ") {
        Some((indent, _)) if indent.trim().is_empty() => format!("{indent}image: \"{image}\"\n"),
        _ => format!("{line}\n"),
    });
    Ok(lines.collect())
}
