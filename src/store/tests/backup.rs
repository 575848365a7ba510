//! An archive of a real folder, damaged in every place, and restored with a fault at every step.

use std::fs;

use tempfile::TempDir;

use super::*;
use crate::store::Fault;
use crate::store::backup::{Archive, Change, Restore, Selection};

/// With the checkpointer's own workload, its manifest, a static pod and files of the host's.
fn back_up(top: &Path) -> Rc<Archive> {
    let layout = Layout { store: top.join("checkpoints"), manifests: top.join("manifests") };
    for folder in ["manifests", "pki"] {
        fs::create_dir(top.join(folder)).unwrap();
    }
    fs::write(top.join("manifests/z-etcd.yaml"), "kind: Pod").unwrap();
    fs::write(top.join("pki/ca.key"), "a made-up key").unwrap();
    std::os::unix::fs::symlink("ca.key", top.join("pki/current.key")).unwrap();
    let mut store = Store::open(layout).unwrap();
    store.prepare(NODE).unwrap();
    fill(&mut store);
    amend(&mut store, |record| record.own = true).unwrap();
    activate(&mut store, 1).unwrap();
    let selection = Selection { paths: [top.join("pki")].into(), ..Selection::default() };
    store.back_up(&selection, Timestamp::UNIX_EPOCH).unwrap()
}

fn restore(archive: &Rc<Archive>, disk: &MemoryDisk) -> Result<()> {
    let restore = Restore::plan(archive, &archive.store()?, disk, Path::new("/"))?;
    assert_eq!(restore.paths(Change::Replace).next(), None, "it would need --force");
    restore.carry_out()
}

#[test]
fn damage_anywhere_is_refused() {
    let bytes = back_up(TempDir::new().unwrap().path()).to_bytes().unwrap();
    assert!(Archive::read(&*bytes).is_ok());
    for place in (0..bytes.len()).step_by(61).chain(bytes.len() - 70..bytes.len()) {
        let mut flipped = bytes.clone();
        flipped[place] ^= 1;
        assert!(Archive::read(&*flipped).is_err(), "a flip at {place}");
        assert!(Archive::read(&bytes[..place]).is_err(), "a cut at {place}");
    }
}

#[test]
fn an_entry_that_could_lead_out_of_its_paths_is_refused() {
    let bytes = back_up(TempDir::new().unwrap().path()).to_bytes().unwrap();
    let tar = str::from_utf8(&bytes[..bytes.len() - 65]).unwrap();
    for (path, other, cause) in [
        ("/pki/ca.key", "/elsewhere0", "not under one of its paths"),
        ("/pki/ca.key", "/pki/../key", "not a plain absolute path"),
        ("/manifests/z-etcd.yaml", "/pki/current.key/below", "below a link"),
        ("a made-up key", "something new", "its content is missing"),
    ] {
        let tar = tar.replacen(path, other, 1);
        let sealed = format!("{tar}{}\n", Digest::of(tar.as_bytes()).as_str());
        let error = Archive::read(sealed.as_bytes()).err().unwrap();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
}

#[test]
fn a_restore_that_is_cut_short_starts_no_static_copy_early_and_can_be_run_again() {
    let archive = back_up(TempDir::new().unwrap().path());
    let static_copy = archive.index.layout.manifest(&web(), &revision(1));
    let (blank, whole) = (MemoryDisk::with_folders(&["/"]), MemoryDisk::with_folders(&["/"]));
    restore(&archive, &whole).unwrap();
    let whole = whole.tree(Path::new("/"));
    assert!(whole.contains_key(&static_copy));

    for (step, loses_power) in (0..).flat_map(|step| [(step, true), (step, false)]) {
        let disk = blank.duplicate();
        disk.fail_at(step, Fault::Cut);
        if restore(&archive, &disk).is_ok() {
            return assert!(step > 100, "it took only {step} steps");
        }
        if loses_power {
            disk.cut_power_unevenly(step);
        }
        disk.heal();
        let left = disk.tree(Path::new("/"));
        assert!(!left.contains_key(&static_copy) || left == whole, "step {step}");
        restore(&archive, &disk).unwrap();
        disk.cut_power();
        assert!(disk.tree(Path::new("/")) == whole, "step {step}");
    }
}
