//! Other programs and files, with errors that say which one failed and why.

use std::fs;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

/// A [`Command`] from a program and its arguments, which may be of mixed types.
macro_rules! cmd {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        let mut command = std::process::Command::new(&$program);
        command.stdin(std::process::Stdio::null())$(.arg(&$argument))*;
        command
    }};
}

/// How a program ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) success: bool,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) trait Run {
    /// Adds each word as an argument.
    fn words(&mut self, words: &str) -> &mut Self;
    /// Runs to the end with this input. Only a failure to start is an error.
    fn attempt(&mut self, input: &str) -> Result<Outcome>;
    /// Runs with this input, and gives the output of a success.
    fn feed(&mut self, input: &str) -> Result<String>;
    fn run(&mut self) -> Result<String> {
        self.feed("")
    }
}

impl Run for Command {
    fn words(&mut self, words: &str) -> &mut Self {
        self.args(words.split_whitespace())
    }

    fn attempt(&mut self, input: &str) -> Result<Outcome> {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().with_context(|| format!("start {self:?}"))?;
        let mut stdin = child.stdin.take().context("no pipe to the child")?;
        let output = std::thread::scope(|scope| {
            // A program that quits without reading says why in its own output.
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output()
        })?;
        Ok(Outcome {
            success: output.status.success(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    fn feed(&mut self, input: &str) -> Result<String> {
        let Outcome { success, stdout, stderr } = self.attempt(input)?;
        ensure!(success, "{self:?} failed: {} {}", stderr.trim(), stdout.trim());
        Ok(stdout)
    }
}

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())
}

pub(crate) fn read(file: impl AsRef<Path>) -> Result<String> {
    let file = file.as_ref();
    fs::read_to_string(file).with_context(|| format!("read {}", file.display()))
}

/// Writes a file, and makes the folders above it.
pub(crate) fn write(file: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    let file = file.as_ref();
    file.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(file, content))
        .with_context(|| format!("write {}", file.display()))
}

/// What a folder holds, in order. A missing folder holds nothing.
pub(crate) fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = found.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Everything under a folder that is not itself a folder. Links are not followed.
pub(crate) fn files_under(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let expand = |path: PathBuf| {
        if path.is_dir() && !path.is_symlink() { files_under(path) } else { vec![path] }
    };
    entries(folder).into_iter().flat_map(expand).collect()
}

pub(crate) fn files_containing(folder: impl AsRef<Path>, text: &str) -> Vec<PathBuf> {
    let contains = |file: &PathBuf| read(file).is_ok_and(|content| content.contains(text));
    files_under(folder).into_iter().filter(contains).collect()
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn append_to(file: impl AsRef<Path>) -> Result<fs::File> {
    let file = file.as_ref();
    let opened = fs::File::options().create(true).append(true).open(file);
    opened.with_context(|| format!("open {}", file.display()))
}

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn sha256_of(file: &Path) -> Result<String> {
    Ok(sha256(fs::read(file).with_context(|| format!("read {}", file.display()))?))
}
