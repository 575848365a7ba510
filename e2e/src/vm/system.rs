//! The guest's system: Debian from debootstrap, kept in the cache, and a disk made from a copy of it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::install::{self, CACHE};
use crate::shell::{self, Run};

const SCRIPT: &str = include_str!("debian.sh");
const PACKAGES: [(&str, &str); 2] = [("debootstrap", "debootstrap"), ("ssh", "openssh-client")];

/// Named after all that went into it.
pub(super) fn debian() -> PathBuf {
    let recipe = shell::sha256(format!("{SCRIPT}{:?}", install::PACKAGES));
    Path::new(CACHE).join(format!("debian-{recipe:.12}"))
}

pub(super) fn install() -> Result<()> {
    ensure!(install::architecture() == "amd64", "the guest runs this machine's programs, on amd64");
    let _lock = install::lock()?;
    install::packages(&PACKAGES)?;
    if debian().exists() {
        return Ok(());
    }
    println!("making a Debian system with debootstrap");
    let partial = Path::new(CACHE).join("partial-debian");
    cmd!("rm", "-rf", "--one-file-system", partial).run()?;
    cmd!("unshare")
        .words("--mount --pid --uts --ipc --fork --kill-child --mount-proc")
        .args(["bash", "-c", SCRIPT, "debian"])
        .arg(&partial)
        .arg(install::debian_mirror()?)
        .args(install::PACKAGES.map(|(_, package)| package))
        .run()?;
    Ok(fs::rename(partial, debian())?)
}

/// A copy of the system, to add files to. Sending them to an emulated guest would take minutes.
pub(super) struct Draft(PathBuf);

impl Draft {
    pub(super) fn new(folder: PathBuf) -> Result<Self> {
        cmd!("cp", "-a", debian(), folder).run()?;
        Ok(Self(folder))
    }

    /// Puts a copy of a file or a folder at this path of the guest's.
    pub(super) fn add(&self, source: &Path, path: &str) -> Result<()> {
        let target = self.0.join(path.trim_start_matches('/'));
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        cmd!("cp", "--recursive", "--dereference", source, target).run().map(drop)
    }

    pub(super) fn into_disk(self, disk: &Path) -> Result<()> {
        cmd!("mkfs.ext4", "-q", "-d", self.0, disk, "20G").run()?;
        Ok(fs::remove_dir_all(self.0)?)
    }
}
