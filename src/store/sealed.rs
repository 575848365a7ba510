//! JSON documents with a checksum. The envelope is the same in every format.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::atomic::PRIVATE_FILE;
use super::disk::Disk;
use crate::model::Digest;

#[derive(Serialize, Deserialize)]
struct Envelope {
    /// Of `content`, as compact JSON with sorted keys.
    sha256: Digest,
    content: Value,
}

pub(super) fn seal(content: &impl Serialize) -> Result<Vec<u8>> {
    let content = serde_json::to_value(content)?;
    let sha256 = Digest::of(content.to_string().as_bytes());
    Ok(serde_json::to_vec(&Envelope { sha256, content })?)
}

/// Its errors quote nothing from the file, which may hold a digest of a Secret.
pub(super) fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let Envelope { sha256, content } =
        serde_json::from_slice(bytes).map_err(|_| anyhow!("it is not a whole document"))?;
    ensure!(sha256 == Digest::of(content.to_string().as_bytes()), "its checksum does not match");
    serde_json::from_value(content).map_err(|_| anyhow!("it is not in a form that we know"))
}

/// A document that changes. It is kept twice, since nothing could rebuild it.
pub(super) struct Twins<T> {
    /// From the first copy that is intact.
    pub(super) content: Option<T>,
    /// What is wrong with each copy that is there and not intact.
    pub(super) damage: Vec<String>,
    /// Both copies are there, and equal.
    pub(super) agree: bool,
}

impl dyn Disk + '_ {
    pub(super) fn read_twins<T: DeserializeOwned>(&self, path: &Path) -> Twins<T> {
        let copies = twin_paths(path).map(|path| (self.read(&path), path));
        let agree = matches!(&copies, [(Ok(first), _), (Ok(second), _)] if first == second);
        let mut twins = Twins { content: None, damage: Vec::new(), agree };
        for (bytes, path) in copies {
            if bytes.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                continue;
            }
            let content = bytes.map_err(anyhow::Error::from).and_then(|bytes| unseal(&bytes));
            match content.with_context(|| format!("{} is damaged", path.display())) {
                Ok(content) => drop(twins.content.get_or_insert(content)),
                Err(error) => twins.damage.push(format!("{error:#}")),
            }
        }
        twins
    }

    pub(super) fn put_twins(&self, path: &Path, content: &impl Serialize) -> Result<()> {
        let bytes = seal(content)?;
        twin_paths(path).iter().try_for_each(|path| self.put(path, &bytes, PRIVATE_FILE))
    }
}

pub(super) fn twin_paths(path: &Path) -> [PathBuf; 2] {
    [path.to_owned(), path.with_extension("copy.json")]
}
