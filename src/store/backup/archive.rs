//! The archive: a tar file that starts with an index, and then a line with the checksum of it all.
//!
//! These types are stored, so a change to them is a change of format.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tar::{EntryType, Header};

use crate::model::{Access, Digest, Entry};
use crate::store::Layout;
use crate::store::atomic::PRIVATE_FILE;
use crate::store::entries::Contents;

pub(super) const FORMAT: u64 = 1;
/// An archive is held in memory.
const LARGEST_ARCHIVE: u64 = 512 << 20;
const INDEX: &str = "backup.json";
/// 64 hex digits and a line break.
const CHECKSUM_LINE: usize = 65;

/// It has no `Debug`: it holds Secrets.
pub(crate) struct Archive {
    pub(crate) index: Index,
    pub(super) contents: Contents,
}

/// This alone says what a restore writes. The tar file's names and modes are for people.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Index {
    pub(super) format: u64,
    pub(crate) node: String,
    pub(crate) created: Timestamp,
    pub(crate) layout: Layout,
    /// Every entry is one of these, or lies below one. Only these may be links on a disk.
    pub(super) roots: BTreeSet<PathBuf>,
    /// By absolute path. A folder sorts before what it holds.
    pub(crate) entries: BTreeMap<PathBuf, Entry>,
    /// What a boot needs, and the archive does not hold.
    pub(crate) images: BTreeSet<String>,
    /// Each with the reason.
    pub(crate) left_out: BTreeMap<PathBuf, String>,
}

impl Archive {
    /// Verifies all of it.
    pub(crate) fn read(reader: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        reader.take(LARGEST_ARCHIVE + 1).read_to_end(&mut bytes)?;
        Self::check_size(bytes.len() as u64)?;
        let (tar, line) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_LINE));
        ensure!(
            line == checksum_line(tar).as_bytes(),
            "its checksum does not match: it is damaged, cut short, compressed or not a backup"
        );

        let mut tar = tar::Archive::new(tar);
        let mut members = tar.entries()?.map(|member| {
            let mut bytes = Vec::new();
            member?.read_to_end(&mut bytes)?;
            Ok(bytes)
        });
        let index = Index::parse(&members.next().context("it has no index")??)?;
        let members = members.map(|bytes: Result<_>| bytes.map(|it| (Digest::of(&it), it)));
        let archive = Self { index, contents: members.collect::<Result<_>>()? };
        for (path, entry) in &archive.index.entries {
            archive.check(path, entry).with_context(|| format!("it lists {}", path.display()))?;
        }
        Ok(archive)
    }

    pub(crate) fn check_size(bytes: u64) -> Result<()> {
        ensure!(bytes <= LARGEST_ARCHIVE, "a backup holds at most {} MiB", LARGEST_ARCHIVE >> 20);
        Ok(())
    }

    fn check(&self, path: &Path, entry: &Entry) -> Result<()> {
        let Index { roots, entries, .. } = &self.index;
        ensure!(is_plain(path), "that is not a plain absolute path");
        let has_folder = path.parent().is_some_and(|folder| entries.contains_key(folder));
        ensure!(has_folder || roots.contains(path), "that is not under one of its paths");
        let mut above = path.ancestors().skip(1).filter_map(|folder| entries.get(folder));
        ensure!(above.all(|it| matches!(it, Entry::Folder(_))), "that is below a link or a file");
        let is_whole = !matches!(entry, Entry::File(_, sum) if !self.contents.contains_key(sum));
        ensure!(is_whole, "its content is missing");
        Ok(())
    }

    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut tar = tar::Builder::new(Vec::new());
        let index = serde_json::to_vec_pretty(&self.index)?;
        let mut header = self.header(EntryType::Regular, PRIVATE_FILE, &index);
        tar.append_data(&mut header, INDEX, &*index)?;
        for (path, entry) in &self.index.entries {
            let (kind, access, bytes) = match entry {
                Entry::Folder(access) => (EntryType::Directory, *access, &[][..]),
                Entry::File(access, sum) => (EntryType::Regular, *access, self.content(sum)),
                Entry::Link(_) => (EntryType::Symlink, Access::mode(0o777), &[][..]),
            };
            let (mut header, name) = (self.header(kind, access, bytes), path.strip_prefix("/")?);
            match entry {
                Entry::Link(target) => tar.append_link(&mut header, name, target)?,
                _ => tar.append_data(&mut header, name, bytes)?,
            }
        }
        let mut bytes = tar.into_inner()?;
        bytes.extend(checksum_line(&bytes).into_bytes());
        Self::check_size(bytes.len() as u64)?;
        Ok(bytes)
    }

    fn header(&self, kind: EntryType, access: Access, bytes: &[u8]) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(access.mode);
        header.set_uid(access.user.unwrap_or(0).into());
        header.set_gid(access.group.unwrap_or(0).into());
        header.set_mtime(self.index.created.as_second().unsigned_abs());
        header.set_size(bytes.len() as u64);
        header
    }

    pub(super) fn content(&self, sum: &Digest) -> &[u8] {
        self.contents.get(sum).map_or(&[], Vec::as_slice)
    }
}

impl Index {
    /// Refuses a newer format, before anything else is read.
    fn parse(bytes: &[u8]) -> Result<Self> {
        let index: Value = serde_json::from_slice(bytes).context("it has no index")?;
        let format = index["format"].as_u64().context("it has no format")?;
        ensure!(
            format <= FORMAT,
            "it has format {format}, and this version reads only up to {FORMAT}: run a newer \
             pod-checkpointer"
        );
        serde_json::from_value(index).context("its index is not in a form that we know")
    }

    /// The roots that lie in no other.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        let paths = self.entries.keys().map(PathBuf::as_path);
        paths.filter(|path| path.parent().is_none_or(|folder| !self.entries.contains_key(folder)))
    }
}

/// Absolute, below the root folder, and with no `..`.
pub(super) fn is_plain(path: &Path) -> bool {
    let mut names = path.components().skip(1);
    path.has_root() && path.parent().is_some() && names.all(|it| matches!(it, Component::Normal(_)))
}

fn checksum_line(bytes: &[u8]) -> String {
    format!("{}\n", Digest::of(bytes).as_str())
}
