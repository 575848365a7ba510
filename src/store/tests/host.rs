//! The real file system: links, modes and other people's files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tempfile::TempDir;

use super::*;
use crate::model::{Action, Kind, Records};
use crate::store::sealed::{seal, twin_paths};

struct Host {
    root: TempDir,
    layout: Layout,
}

impl Host {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let path = |name| root.path().join(name);
        let layout = Layout { store: path("checkpoints"), manifests: path("manifests") };
        fs::create_dir(&layout.manifests).unwrap();
        Self { root, layout }
    }

    fn lead(&self) -> Result<Store> {
        let mut store = Store::open(self.layout.clone())?;
        store.prepare(NODE).map(|()| store)
    }

    fn filled(&self) -> Store {
        let mut store = self.lead().unwrap();
        fill(&mut store);
        store
    }

    /// A folder of someone else's, with a file in it.
    fn elsewhere(&self) -> PathBuf {
        let folder = self.root.path().join("elsewhere");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("value"), "theirs").unwrap();
        folder
    }
}

/// Every path at or below `path`, with its mode and a file's bytes. It follows no link.
fn tree(path: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let metadata = path.symlink_metadata().unwrap();
    let bytes = if metadata.is_file() { fs::read(path).unwrap() } else { Vec::new() };
    let entries = metadata.is_dir().then(|| fs::read_dir(path).unwrap()).into_iter().flatten();
    let below = entries.flat_map(|entry| tree(&entry.unwrap().path()));
    below.chain([(path.to_owned(), (metadata.permissions().mode() & 0o7777, bytes))]).collect()
}

fn uninstall(store: &mut Store) {
    assert!(store.apply(&[(web(), Action::Uninstall)], &mut Records::new()).uninstalled);
}

#[test]
fn only_what_a_pod_mounts_is_open_to_others() {
    let host = Host::new();
    fs::create_dir(&host.layout.store).unwrap();
    fs::set_permissions(&host.layout.store, fs::Permissions::from_mode(0o755)).unwrap();
    host.filled();
    let files = tree(&host.layout.store).into_iter();
    for (path, (mode, _)) in files.chain([tree(&host.layout.manifests).pop_last().unwrap()]) {
        let expected = match path.file_name().unwrap().to_str().unwrap() {
            "tls" | "name" | "token-1" | "token-2" | "pod-checkpointer" => 0o755,
            "key" => 0o440,
            "link" => 0o777,
            "value" if path.ends_with("name/value") => 0o644,
            "value" => 0o640,
            _ if path.is_dir() => 0o700,
            _ => 0o600,
        };
        assert_eq!(mode, expected, "{}", path.display());
    }
}

#[test]
fn a_changed_mode_is_damage_and_is_mended() {
    let host = Host::new();
    host.filled();
    let before = tree(&host.layout.store);
    let folder = host.layout.revision(&web(), &revision(2)).join("files/tls");
    for path in [folder.join("key"), folder] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
        let mut store = host.lead().unwrap();
        assert!(!store.is_whole(&web(), &revision(2)));
        save(&mut store, 2).unwrap();
        assert_eq!(tree(&host.layout.store), before);
    }
}

#[test]
fn a_link_in_the_place_of_anything_in_the_store_is_not_followed() {
    let model = Host::new();
    model.filled();
    for path in tree(&model.layout.store).keys().skip(1) {
        let host = Host::new();
        host.filled();
        let path = host.layout.store.join(path.strip_prefix(&model.layout.store).unwrap());
        let elsewhere = host.elsewhere();
        fs::rename(&path, elsewhere.join("moved")).unwrap();
        symlink(elsewhere.join("moved"), &path).unwrap();
        let before = tree(&elsewhere);

        // Any of these may fail. None may reach through the link.
        if let Ok(mut store) = host.lead() {
            let is_hit = path.starts_with(host.layout.revision(&web(), &revision(1)));
            assert!(!(is_hit && store.is_whole(&web(), &revision(1))), "{}", path.display());
            let _outcomes = [
                store.install_binary(b"another"),
                write_token(&mut store, 1, "another"),
                save(&mut store, 1),
                save(&mut store, 3),
                store.amend_orders(|orders| orders.pause = None),
            ];
            uninstall(&mut store);
        }
        assert_eq!(tree(&elsewhere), before, "{}", path.display());
    }
}

#[test]
fn the_store_itself_may_be_a_link() {
    let host = Host::new();
    let target = host.root.path().join("data");
    fs::create_dir(&target).unwrap();
    symlink(&target, &host.layout.store).unwrap();
    host.filled();
    assert!(target.join("store.json").exists());
    assert!(host.lead().unwrap().is_whole(&web(), &revision(1)));
}

#[test]
fn other_files_in_the_manifest_folder_are_left_alone() {
    let host = Host::new();
    let mut store = host.filled();
    let folder = &host.layout.manifests;
    let ours = host.layout.manifest(&web(), &revision(1));
    fs::copy(&ours, ours.with_extension("json.bak")).unwrap();
    fs::write(folder.join("api.yaml"), "metadata: {labels: {component: kube-apiserver}}").unwrap();
    fs::write(folder.join("kube-system-web-0123456789.json"), [0xff, 0]).unwrap();
    fs::write(folder.join(".kubelet-keep"), "").unwrap();
    fs::create_dir(folder.join("folder")).unwrap();
    symlink("nowhere", folder.join("dangling.yaml")).unwrap();
    let mut theirs = tree(folder);
    theirs.remove(&ours);

    store.refresh().unwrap();
    let foreign = store.on_disk().foreign.iter();
    let kinds: Vec<_> = foreign.map(|m| (m.component.is_some(), m.copy_of.is_some())).collect();
    assert_eq!(kinds.len(), 3);
    assert!(kinds.contains(&(true, false)) && kinds.contains(&(false, true)), "{kinds:?}");
    uninstall(&mut host.lead().unwrap());
    assert_eq!(tree(folder), theirs);
}

#[test]
fn a_foreign_manifest_is_read_as_the_kubelet_reads_it_or_else_marked() {
    let pod = "spec: {containers: [{command: [etcd], command: [kube-apiserver]}]}";
    let utf16 = [0xfeff].into_iter().chain(pod.encode_utf16()).flat_map(u16::to_le_bytes);
    for (bytes, is_read) in
        [(pod.into(), true), (utf16.collect(), true), (b"spec: [".to_vec(), false)]
    {
        let host = Host::new();
        fs::write(host.layout.manifests.join("kube-apiserver.yaml"), bytes).unwrap();
        let found = host.lead().unwrap().on_disk().foreign[0].clone();
        assert_eq!((found.component.is_some(), found.is_unreadable), (is_read, !is_read));
    }
}

#[test]
fn orders_given_at_once_all_hold_while_leaders_come_and_go() {
    let host = Host::new();
    host.filled();
    let pin = |name: String| {
        let id = WorkloadId::new("default", Kind::Pod, &name).unwrap();
        let mut store = Store::open(host.layout.clone()).unwrap();
        store.amend_orders(|orders| drop(orders.pins.insert(id, revision(1)))).unwrap();
    };
    std::thread::scope(|scope| {
        for command in 0..3 {
            scope.spawn(move || (0..10).for_each(|round| pin(format!("{command}-{round}"))));
        }
        (0..10).for_each(|_| drop(host.lead().unwrap()));
    });
    assert_eq!(host.lead().unwrap().on_disk().orders.pins.len(), 30);
}

#[test]
fn leftovers_are_ignored_and_cleared_without_following_links() {
    let host = Host::new();
    let expected = view(&host.filled());
    let elsewhere = host.elsewhere();
    let before = tree(host.root.path());
    let workload = host.layout.workload(&web());
    let inside = [Layout::REVISIONS, Layout::LIVE, "live/name"].map(|name| workload.join(name));
    let Layout { store, manifests } = host.layout.clone();
    let outside = [store, manifests, host.layout.bin(), host.layout.workloads(), workload];
    for folder in inside.iter().chain(&outside) {
        let leftover = |name: &str| folder.join(format!(".pod-checkpointer-tmp-{name}"));
        fs::write(leftover("file"), "{").unwrap();
        symlink(&elsewhere, leftover("link")).unwrap();
        fs::create_dir(leftover("folder")).unwrap();
        symlink(&elsewhere, leftover("folder/link")).unwrap();
    }

    let mut reader = Store::open(host.layout.clone()).unwrap();
    assert_eq!((reader.take_damage(), view(&reader)), (Vec::new(), expected));
    host.lead().unwrap();
    assert_eq!(tree(host.root.path()), before);
}

#[test]
fn a_newer_format_is_refused_and_untouched() {
    let sealed = seal(&json!({"format": 2, "nodeName": ["another", "shape"]})).unwrap();
    let other_envelope = br#"{"blake3": "", "content": {"format": 2}}"#.to_vec();
    for header in [sealed, other_envelope] {
        let host = Host::new();
        host.filled();
        for path in twin_paths(&host.layout.header()) {
            fs::write(path, &header).unwrap();
        }
        let before = tree(host.root.path());
        let error = host.lead().err().unwrap().to_string();
        assert!(error.contains("has format 2") && error.contains("run a newer"), "{error}");
        assert_eq!(tree(host.root.path()), before);
    }
}

#[test]
fn someone_elses_folder_does_not_become_a_store() {
    let mut host = Host::new();
    host.layout.store = host.elsewhere();
    let before = tree(host.root.path());
    let error = host.lead().err().unwrap().to_string();
    assert!(error.ends_with("is not a checkpoint store, and not empty: it holds value"), "{error}");
    assert_eq!(tree(host.root.path()), before);
}

#[test]
fn the_longest_names_fit() {
    let host = Host::new();
    let mut store = host.lead().unwrap();
    store.install_binary(b"binary").unwrap();
    for last in ["a", "b"] {
        let mut draft = draft(1);
        let id = format!("{}/deployment/{}{last}", "n".repeat(63), "w".repeat(252));
        draft.snapshot.workload = id.parse().unwrap();
        let mut record = Record::default();
        let revision = store.save(&draft, &mut record, Timestamp::UNIX_EPOCH).unwrap();
        store.activate(&draft.snapshot.workload, &revision, &record).unwrap();
    }
    let store = host.lead().unwrap();
    assert_eq!((store.records().len(), store.on_disk().manifests.len()), (2, 2));
}
