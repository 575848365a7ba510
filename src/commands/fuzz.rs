//! Feeds bytes to each of our own parsers, and to what trusts its result. `make fuzz` runs this, and
//! any panic is a finding.
#![expect(clippy::panic, reason = "it is how a fuzzer hears of a fault")]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::Parser;
use serde_json::{Value, json};

use super::{Cli, crash_log, go_flags, pivot, render};
use crate::convert::{self, input};
use crate::model::{Access, Claims, Digest, WorkloadId, printable};
use crate::observe::{api, certificate, listeners};
use crate::report::history;
use crate::store::backup::Archive;
use crate::store::{Disk, Layout, MemoryDisk, Store};

/// # Panics
///
/// If there is no parser of this name.
pub fn fuzz(parser: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match parser {
        "backup" => _ = backup(bytes),
        "certificate" => _ = certificate::expiry(bytes),
        "flags" => {
            let words = bytes.split(|byte| *byte == b' ').map(|it| OsStr::from_bytes(it).into());
            _ = Cli::try_parse_from(go_flags::translate(words));
        }
        "listener" => _ = listeners::listener(&text),
        "log" => {
            let line = printable(crash_log::last_line(&text).unwrap_or_default());
            assert!(!line.contains(char::is_control));
        }
        "manifest" => _ = input::parse("input", bytes).and_then(|it| render::all(it, "default")),
        "name" => assert!(!text.parse::<WorkloadId>().is_ok_and(|id| id.to_string() != text)),
        "pod" => _ = pod(bytes),
        "quantity" => _ = convert::thousandths(&text.into()),
        "store" => _ = store(bytes),
        "token" => _ = Claims::of(bytes),
        "variables" => _ = variables(bytes),
        _ => panic!("there is no parser {parser}"),
    }
}

/// With a true checksum, or nothing after that would be reached.
fn backup(tar: &[u8]) -> anyhow::Result<Vec<u8>> {
    Archive::read(&*[tar, Digest::of(tar).as_str().as_bytes(), b"\n"].concat())?.to_bytes()
}

/// As the API's, and as a static pod to pivot.
fn pod(bytes: &[u8]) -> anyhow::Result<()> {
    api::Pod::digest(serde_json::from_slice(bytes)?);
    pivot::fuzz(&serde_json::from_slice(bytes)?)
}

fn variables(bytes: &[u8]) -> anyhow::Result<()> {
    let (environment, words): (_, Vec<String>) = serde_json::from_slice(bytes)?;
    convert::resolve(environment, &words, BTreeMap::new()).map(drop)
}

/// In the form of `tests/formats/1/store.json`. Documents get true checksums.
fn store(bytes: &[u8]) -> anyhow::Result<()> {
    let layout = Layout { store: "/store".into(), manifests: "/manifests".into() };
    let disk = MemoryDisk::with_folders(&[&layout.store, &layout.manifests]);
    for (path, entry) in serde_json::from_slice::<BTreeMap<String, Value>>(bytes)? {
        let path = Path::new("/store").join(path);
        let access = Access::mode(u32::from_str_radix(entry["mode"].as_str().unwrap_or("0"), 8)?);
        match (entry["link"].as_str(), entry["text"].as_str()) {
            (Some(target), _) => disk.create_link(&path, target)?,
            (_, Some(text)) => disk.create_file(&path, sealed(text).as_bytes(), access)?,
            _ => disk.create_folder(&path, access)?,
        }
    }
    let mut store = Store::open_on(disk, layout)?;
    store.prepare("node")?;
    for (id, record) in store.records().clone() {
        history::in_full(&store, &id, &record);
        for revision in &record.revisions {
            _ = store.activate(&id, &revision.id, &record);
        }
    }
    Ok(())
}

fn sealed(text: &str) -> String {
    let document = serde_json::from_str::<Value>(text).unwrap_or_default();
    document.get("content").map_or(text.to_owned(), |content| {
        json!({"sha256": Digest::of(content.to_string().as_bytes()), "content": content})
            .to_string()
    })
}
