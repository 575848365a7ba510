//! Finds and opens what `-f` names.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::convert::input::{Object, parse};

/// Reads a file, the YAML and JSON files of a folder, or for `-` standard input.
pub(super) fn read(path: &Path) -> anyhow::Result<Vec<Object>> {
    if path == "-" {
        return parse("standard input", io::stdin().lock());
    }
    let mut objects = Vec::new();
    for file in files(path).with_context(|| format!("cannot list {}", path.display()))? {
        let name = file.display().to_string();
        objects.extend(parse(
            &name,
            File::open(&file).with_context(|| format!("cannot open {name}"))?,
        )?);
    }
    Ok(objects)
}

fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.is_file()
            && file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json")
    });
    files.sort();
    Ok(files)
}
