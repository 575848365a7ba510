//! The last release, built from this repository's history.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::install::CACHE;
use crate::shell::Run;

const COMMIT: &str = "5ac4154";

pub(crate) fn binary() -> PathBuf {
    Path::new(CACHE).join(format!("pod-checkpointer-{COMMIT}"))
}

pub(crate) fn build() -> Result<()> {
    if binary().exists() {
        return Ok(());
    }
    println!("building commit {COMMIT}");
    let work = Path::new(CACHE).join("partial-release");
    cmd!("rm", "-rf", work).run()?;
    fs::create_dir_all(&work)?;
    let archive = cmd!("git", "archive", "--output", work.join("source.tar"), COMMIT).run();
    archive.context("the clone must have its whole history")?;
    cmd!("tar", "-xf", "source.tar").current_dir(&work).run()?;
    cmd!("cargo").words("build --locked --target-dir target").current_dir(&work).run()?;
    cmd!("strip", "target/debug/pod-checkpointer").current_dir(&work).run()?;
    fs::rename(work.join("target/debug/pod-checkpointer"), binary())?;
    Ok(fs::remove_dir_all(work)?)
}
