//! Files that have gone bad on disk.

use super::*;
use crate::model::State;
use crate::store::Fault;
use crate::store::sealed::{seal, twin_paths};

type Harm = fn(&MemoryDisk, &Path);

const HARMS: [(&str, Harm); 5] = [
    ("emptied", |disk, path| disk.damage(path, Vec::clear).unwrap()),
    ("halved", |disk, path| disk.damage(path, |b| b.truncate(b.len() / 2)).unwrap()),
    ("cut by a byte", |disk, path| disk.damage(path, |b| b.truncate(b.len() - 1)).unwrap()),
    ("zeroed", |disk, path| disk.damage(path, |bytes| bytes.fill(0)).unwrap()),
    ("flipped", |disk, path| {
        let flip = |bytes: &mut Vec<u8>| *bytes.iter_mut().rev().nth(3).unwrap() ^= 1;
        disk.damage(path, flip).unwrap();
    }),
];

/// The reserve's bytes mean nothing, and the binary is compared with the one that runs.
fn checked_files(disk: &MemoryDisk) -> Vec<PathBuf> {
    let files = disk.tree(Path::new("/")).into_iter().filter(|(_, bytes)| bytes.is_some());
    let unchecked = [layout().reserve(), layout().binary()];
    files.map(|(path, _)| path).filter(|path| !unchecked.contains(path)).collect()
}

fn is_noticed(store: &mut Store) -> bool {
    !store.take_damage().is_empty() || store.on_disk().manifests.iter().any(|m| !m.intact)
}

fn key(version: u8) -> PathBuf {
    layout().revision(&web(), &revision(version)).join("files/tls/key")
}

fn state() -> PathBuf {
    layout().workload(&web()).join(Layout::STATE)
}

fn empty_both(disk: &MemoryDisk, document: &Path) {
    for path in twin_paths(document) {
        disk.damage(&path, Vec::clear).unwrap();
    }
}

/// What the daemon does for a store whose parents and tokens it can still fetch.
fn catch_up(store: &mut Store) {
    for version in [1, 2] {
        write_token(store, version, "token").unwrap();
        save(store, version).unwrap();
    }
    activate(store, 1).unwrap();
}

#[test]
fn harm_to_any_file_is_noticed_confined_and_mended() {
    let sound = filled_disk();
    let expected = view(&open(&sound));
    let files = checked_files(&sound);
    assert_eq!(files.len(), 17, "{files:#?}");
    for (path, (how, harm)) in files.iter().flat_map(|path| HARMS.map(|harm| (path, harm))) {
        let place = format!("{} {how}", path.display());
        let disk = sound.duplicate();
        let mut running = lead(&disk);
        harm(&disk, path);
        assert!(is_noticed(&mut open(&disk)), "{place}");

        let mut store = lead(&disk.duplicate());
        assert_eq!(store.records(), running.records(), "{place}");
        assert_eq!(store.header(), running.header(), "{place}");
        assert_eq!(store.on_disk().orders.pause, Some(Pause::Hold), "{place}");
        for version in [1, 2] {
            let is_hit = path.starts_with(layout().revision(&web(), &revision(version)));
            assert_eq!(activate(&mut store, version).is_err(), is_hit, "{place}");
        }

        running.refresh().unwrap();
        running.verify_all();
        assert!(is_noticed(&mut running), "{place}, while running");

        catch_up(&mut lead(&disk));
        disk.cut_power();
        assert!(!is_noticed(&mut open(&disk)), "{place}");
        assert_eq!(view(&open(&disk)), expected, "{place}");
    }
}

#[test]
fn no_flipped_byte_of_the_state_goes_unnoticed() {
    let disk = filled_disk();
    let length = disk.read(&state()).unwrap().len();
    for index in 0..length {
        let flip = || disk.damage(&state(), |bytes| bytes[index] ^= 1 << (index % 8)).unwrap();
        flip();
        assert!(is_noticed(&mut open(&disk)), "byte {index}");
        flip();
    }
}

#[test]
fn the_loss_of_any_file_is_mended() {
    let sound = filled_disk();
    for path in checked_files(&sound) {
        let disk = sound.duplicate();
        disk.remove(&path).unwrap();
        catch_up(&mut lead(&disk));
        assert!(exists(&disk, &path), "{}", path.display());
        assert_eq!(view(&open(&disk)), view(&open(&sound)), "{}", path.display());
    }
}

#[test]
fn a_lost_revision_is_reported() {
    let disk = filled_disk();
    (&*disk as &dyn Disk).discard(&layout().revision(&web(), &revision(2))).unwrap();
    let damage = open(&disk).take_damage();
    assert!(damage.concat().contains(revision(2).as_str()), "{damage:?}");
}

#[test]
fn damage_since_the_last_check_stops_an_activation() {
    let disk = filled_disk();
    let mut store = lead(&disk);
    disk.damage(&key(2), Vec::clear).unwrap();
    let error = format!("{:#}", activate(&mut store, 2).unwrap_err());
    assert_eq!(error, format!("{} is damaged: its checksum does not match", key(2).display()));
    assert!(!store.is_whole(&web(), &revision(2)) && !store.is_active(&web(), &revision(2)));
}

/// A container keeps the folder that it mounted, whatever takes its name later.
#[test]
fn an_active_revision_is_mended_in_its_own_folders() {
    let disk = filled_disk();
    let folder = key(1).parent().unwrap().to_owned();
    let before = disk.inspect(&folder).unwrap();
    disk.damage(&key(1), Vec::clear).unwrap();
    disk.set_folder_access(&folder, Access::mode(0o777)).unwrap();
    let mut store = lead(&disk);
    save(&mut store, 1).unwrap();
    assert!(store.is_whole(&web(), &revision(1)));
    assert_eq!(disk.inspect(&folder).unwrap(), before);
}

#[test]
fn mending_can_be_cut_short() {
    let damaged = filled_disk();
    let expected = damaged.tree(&layout().revision(&web(), &revision(1)));
    damaged.damage(&key(1), Vec::clear).unwrap();
    damaged.remove(&key(1).with_file_name("link")).unwrap();
    for step in 0.. {
        let disk = damaged.duplicate();
        let mut store = lead(&disk);
        disk.fail_from(step, Fault::Cut);
        if save(&mut store, 1).is_ok() {
            break;
        }
        disk.cut_power_unevenly(step);
        let mut store = lead(&disk);
        assert!(mounted_paths(&store).iter().all(|path| exists(&disk, path)), "step {step}");
        save(&mut store, 1).unwrap();
        assert_eq!(disk.tree(&layout().revision(&web(), &revision(1))), expected, "step {step}");
    }
}

#[test]
fn an_active_revision_with_a_damaged_index_keeps_its_token() {
    let disk = filled_disk();
    disk.damage(&layout().revision(&web(), &revision(1)).join(Layout::INDEX), Vec::clear).unwrap();
    let mut store = lead(&disk);
    amend(&mut store, |record| record.revisions.truncate(1)).unwrap();
    assert!(mounted_paths(&store).iter().all(|path| exists(&disk, path)));
}

#[test]
fn lost_state_is_rebuilt_from_the_revisions() {
    let disk = filled_disk();
    empty_both(&disk, &state());
    let mut store = lead(&disk);
    let record = record(&store);
    let revisions: Vec<_> = record.revisions.iter().map(|s| (s.id.clone(), s.verdict())).collect();
    assert_eq!(revisions, [(revision(1), "unproven"), (revision(2), "unproven")]);
    assert_eq!(record.state, State::StandingIn { revision: revision(1) });
    assert_eq!(record.role, Role::Essential);

    activate(&mut store, 2).unwrap();
    assert_eq!(store.read_live(&web(), "name").unwrap(), b"web-abcde");
}

#[test]
fn a_lost_header_makes_no_new_revision() {
    let disk = filled_disk();
    empty_both(&disk, &layout().header());
    let mut store = lead(&disk);
    save(&mut store, 2).unwrap();
    assert_eq!(record(&store).revisions.len(), 2);
    assert!(store.on_disk().manifests[0].intact);
}

#[test]
fn what_could_not_be_read_at_the_start_is_read_later() {
    let disk = filled_disk();
    let expected = view(&open(&disk));
    for step in 0.. {
        disk.fail_at(step, Fault::ReadError);
        let opened = Store::open_on(disk.clone(), layout());
        if !disk.has_struck() {
            break;
        }
        let Ok(mut store) = opened else { continue };
        store.verify_damaged();
        assert!([1, 2].iter().all(|v| store.is_whole(&web(), &revision(*v))), "step {step}");
        assert!(view(&store).keys().eq(expected.keys()), "step {step}");
    }
}

#[test]
fn a_stray_file_or_a_backup_in_the_store_changes_nothing() {
    let disk = filled_disk();
    let expected = view(&open(&disk));
    let (backup, private) = (layout().workloads().join("web.bak"), Access::mode(0o600));
    let stale = seal(&json!({"workload": web(), "state": {"name": "retiring"}})).unwrap();
    disk.create_folder(&backup, private).unwrap();
    disk.create_file(&backup.join(Layout::STATE), &stale, private).unwrap();
    disk.create_file(&layout().workloads().join("a-note"), b"", private).unwrap();
    disk.remove(&layout().reserve()).unwrap();

    assert_eq!(view(&lead(&disk)), expected);
    assert!(exists(&disk, &layout().reserve()));
}
