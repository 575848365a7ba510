//! A revision: one immutable, self-contained snapshot of a workload.
//!
//! These types are stored on disk, so a change to them is a change of format.

mod manifest;
mod path;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

pub(crate) use self::manifest::{ParentName, Placement, manifest_file_name};
pub(crate) use self::path::RelativePath;
use crate::model::{Role, WorkloadId};

/// What a revision is made of. Two parents with equal snapshots share one revision, so nothing in
/// here may depend on a parent's name or UID, a token, or where the store is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Snapshot {
    pub(crate) workload: WorkloadId,
    pub(crate) role: Role,
    /// The static pod, less what [`Snapshot::manifest`] adds: its name, our annotations, and the
    /// volumes in `mounts`.
    pub(crate) pod: Value,
    /// The volumes that point into the store, by name.
    pub(crate) mounts: BTreeMap<String, Mount>,
    /// The revision's own files. Every folder is listed, and sorts before what it holds.
    pub(crate) entries: BTreeMap<RelativePath, Entry>,
    /// Files that change without making a revision, by the name of the folder that holds each.
    pub(crate) live: BTreeMap<String, LiveFile>,
    /// A digest of each key used, under a name such as `Secret tls, key tls.crt`, for `history`.
    pub(crate) sources: BTreeMap<String, Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Mount {
    /// A folder among the snapshot's entries.
    Revision(RelativePath),
    /// The folder of one live file. Mounting the folder lets the file be replaced atomically.
    LiveFolder(String),
    /// The store's copy of our binary, as a file.
    Launcher,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Entry {
    Folder(Access),
    File(Access, Digest),
    /// A symbolic link with this relative target. The store writes links and never follows them.
    Link(String),
}

/// A mode and its owners. An absent owner is whoever runs the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) mode: u32,
    pub(crate) user: Option<u32>,
    pub(crate) group: Option<u32>,
}

impl Access {
    pub(crate) const fn mode(mode: u32) -> Self {
        Self { mode, user: None, group: None }
    }
}

/// A file kept for the workload, outside its revisions, as [`LiveFile::NAME`] in its own folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LiveFile {
    pub(crate) access: Access,
    pub(crate) content: LiveContent,
}

impl LiveFile {
    pub(crate) const NAME: &str = "value";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum LiveContent {
    Token(TokenSpec),
    ParentName,
    ParentUid,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TokenSpec {
    pub(crate) service_account: String,
    pub(crate) audience: Option<String>,
    pub(crate) expiration_seconds: i64,
}

/// A snapshot with the bytes of its files, ready to be stored. It has no `Debug`: it holds Secrets.
#[derive(Clone, PartialEq)]
pub(crate) struct Draft {
    pub(crate) snapshot: Snapshot,
    pub(crate) contents: BTreeMap<Digest, Vec<u8>>,
}

/// A SHA-256 in hex. That of a Secret's value must stay inside the store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Digest(String);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(bytes)))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The first ten digits: enough to tell apart the few things that share a folder.
    pub(crate) fn short(&self) -> &str {
        self.0.get(..RevisionId::LENGTH).unwrap_or(&self.0)
    }
}

/// A revision's name: ten hex digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct RevisionId(String);

impl RevisionId {
    const LENGTH: usize = 10;

    /// The name is published, so it is salted: otherwise it would confirm a guess at a Secret.
    pub(crate) fn of(snapshot: &Snapshot, salt: &str) -> Self {
        let content = serde_json::json!([salt, snapshot]).to_string();
        Self(Digest::of(content.as_bytes()).short().to_owned())
    }

    /// For a manifest that is only shown.
    pub(crate) fn placeholder() -> Self {
        Self("0".repeat(Self::LENGTH))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RevisionId {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        anyhow::ensure!(is_hex && text.len() == Self::LENGTH, "{text:?} is not a revision's name");
        Ok(Self(text))
    }
}

impl fmt::Display for RevisionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
