//! Reads a file by the path at which a checkpoint's container would find it.

pub(crate) mod kubeconfig;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::model::pod::{items, text};
use crate::model::{Draft, Entry, Mount};

/// No certificate or kubeconfig is larger, and a pod may name its audit log.
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Files<'a> {
    Host,
    Container { draft: &'a Draft, container: &'a Value },
}

pub(crate) enum File {
    Host(PathBuf, Vec<u8>),
    /// By its path in the revision.
    Saved(PathBuf, Vec<u8>),
    /// Kept fresh by the daemon, as a pod-bound token is.
    Live,
}

impl Files<'_> {
    /// `None` for a file of the image, and for one that we cannot see.
    pub(crate) fn open(self, path: &Path) -> Option<File> {
        let Self::Container { draft, container } = self else { return on_host(path) };
        let mounts = items(&container["volumeMounts"])
            .filter_map(|mount| Some((mount, path.strip_prefix(text(&mount["mountPath"])).ok()?)));
        let (mount, rest) = mounts.min_by_key(|(_, rest)| rest.components().count())?;
        let below = |root: &str| -> PathBuf {
            Path::new(root).join(text(&mount["subPath"])).join(rest).components().collect()
        };

        let snapshot = &draft.snapshot;
        match snapshot.mounts.get(text(&mount["name"])) {
            Some(Mount::Revision(root)) => {
                let path = below(root.as_str());
                match snapshot.entries.iter().find(|(entry, _)| entry.as_ref() == path)?.1 {
                    Entry::File(_, sum) => {
                        Some(File::Saved(path, draft.contents.get(sum)?.clone()))
                    }
                    Entry::Link(_) => Some(File::Live),
                    Entry::Folder(_) => None,
                }
            }
            Some(Mount::LiveFolder(_)) => Some(File::Live),
            Some(Mount::Launcher) => None,
            None => {
                let mut volumes = items(&snapshot.pod["spec"]["volumes"]);
                let volume = volumes.find(|volume| volume["name"] == mount["name"])?;
                on_host(&below(volume["hostPath"]["path"].as_str()?))
            }
        }
    }
}

impl File {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Host(_, bytes) | Self::Saved(_, bytes) => bytes,
            Self::Live => &[],
        }
    }
}

fn on_host(path: &Path) -> Option<File> {
    // Reading a pipe, a device or a file of /proc, which has no length, might never return.
    let metadata = path.metadata().ok()?;
    let is_plain = metadata.is_file() && (1..=LARGEST_FILE).contains(&metadata.len());
    let bytes = is_plain.then(|| std::fs::read(path))?.ok()?;
    Some(File::Host(path.to_owned(), bytes))
}
