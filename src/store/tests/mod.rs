//! The store under faults: on a disk in memory, and on the real one for what only that can show.

mod backup;
mod crashes;
mod damage;
mod host;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Cluster, Disk, Header, Layout, MemoryDisk, Store};
use crate::model::{
    Access, Digest, Draft, Entry, LiveContent, LiveFile, Mount, ParentName, Pause, Record,
    RevisionId, Role, Snapshot, TokenSpec, WorkloadId, pod,
};

const NODE: &str = "master-1";
const SALT: &str = "salt";

fn layout() -> Layout {
    Layout { store: "/node/checkpoints".into(), manifests: "/node/manifests".into() }
}

fn blank_disk() -> Rc<MemoryDisk> {
    MemoryDisk::with_folders(&[layout().manifests])
}

fn open(disk: &Rc<MemoryDisk>) -> Store {
    Store::open_on(disk.clone(), layout()).unwrap()
}

/// Opens the store as its next writer.
fn lead(disk: &Rc<MemoryDisk>) -> Store {
    let mut store = open(disk);
    store.prepare(NODE).unwrap();
    store
}

fn web() -> WorkloadId {
    "kube-system/daemonset/web".parse().unwrap()
}

fn token_file() -> LiveFile {
    let spec = TokenSpec { service_account: "web".into(), audience: None, expiration_seconds: 600 };
    LiveFile { access: Access::mode(0o640), content: LiveContent::Token(spec) }
}

/// One of everything that a revision can hold. Each version has a token of its own.
fn draft(version: u8) -> Draft {
    let key = format!("private key {version}").into_bytes();
    let path = |path: &str| path.to_owned().try_into().unwrap();
    let name = LiveFile { access: Access::mode(0o644), content: LiveContent::ParentName };
    let snapshot = Snapshot {
        workload: web(),
        role: Role::Essential,
        pod: json!({"spec": {"containers": [{"name": "main", "image": format!("web:{version}")}]}}),
        mounts: BTreeMap::from([
            ("tls".into(), Mount::Revision(path("tls"))),
            ("token".into(), Mount::LiveFolder(format!("token-{version}"))),
            ("name".into(), Mount::LiveFolder("name".into())),
            ("launcher".into(), Mount::Launcher),
        ]),
        entries: BTreeMap::from([
            (path("tls"), Entry::Folder(Access::mode(0o755))),
            (path("tls/key"), Entry::File(Access::mode(0o440), Digest::of(&key))),
            (path("tls/link"), Entry::Link("key".into())),
        ]),
        live: BTreeMap::from([(format!("token-{version}"), token_file()), ("name".into(), name)]),
        sources: BTreeMap::new(),
    };
    Draft { snapshot, contents: BTreeMap::from([(Digest::of(&key), key)]) }
}

fn revision(version: u8) -> RevisionId {
    RevisionId::of(&draft(version).snapshot, SALT)
}

fn record(store: &Store) -> Record {
    let new = Record { role: Role::Essential, ..Record::default() };
    store.records().get(&web()).cloned().unwrap_or(new)
}

/// Also fixes the salt, and with it the names of revisions.
fn join_cluster(store: &mut Store) -> Result<()> {
    let cluster = Cluster { node_uid: Some("uid".into()), ..Cluster::default() };
    store.write_header(Header { salt: SALT.into(), cluster, ..store.header().clone() })
}

fn write_token(store: &mut Store, version: u8, token: &str) -> Result<()> {
    store.write_live(&web(), &format!("token-{version}"), &token_file(), token.as_bytes())
}

fn save(store: &mut Store, version: u8) -> Result<()> {
    let saved = Timestamp::from_second(version.into())?;
    store.save(&draft(version), &mut record(store), saved).map(drop)
}

fn amend(store: &mut Store, change: impl FnOnce(&mut Record)) -> Result<()> {
    let mut record = record(store);
    change(&mut record);
    store.commit(&web(), &record)
}

fn prove(store: &mut Store) -> Result<()> {
    amend(store, |record| {
        record.revisions[0].proven = true;
        record.stands_for = ParentName { name: "web-abcde".into(), uid: "uid-1".into() };
    })
}

fn activate(store: &mut Store, version: u8) -> Result<()> {
    store.activate(&web(), &revision(version), &record(store))
}

fn pause(store: &mut Store) -> Result<()> {
    store.amend_orders(|orders| orders.pause = Some(Pause::Hold))
}

/// Gives a prepared store every kind of file. Revision 1 is proven and active, and 2 is newer.
fn fill(store: &mut Store) {
    join_cluster(store).unwrap();
    store.install_binary(b"binary").unwrap();
    for version in [1, 2] {
        write_token(store, version, "token").unwrap();
        save(store, version).unwrap();
    }
    prove(store).unwrap();
    activate(store, 1).unwrap();
    pause(store).unwrap();
}

fn filled_disk() -> Rc<MemoryDisk> {
    let disk = blank_disk();
    fill(&mut lead(&disk));
    disk
}

/// All that a reader finds, in the parts that each change as a whole.
type View = BTreeMap<String, String>;

fn view(store: &Store) -> View {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let mut view = View::from([
        ("header".into(), format!("{:?}", Header { salt: String::new(), ..store.header.clone() })),
        ("orders".into(), format!("{:?}", store.on_disk().orders)),
    ]);
    view.extend(store.disk.read(&store.layout.binary()).map(|b| ("binary".into(), text(b))));
    for (id, record) in store.records() {
        view.insert(format!("record {id}"), format!("{record:?}"));
    }
    for (id, revision) in store.snapshots.keys() {
        let contents = store.read_draft(id, revision).map(|draft| draft.contents).ok();
        view.insert(format!("revision {revision}"), format!("{contents:?}"));
        for folder in store.live_files(id).into_keys() {
            view.extend(store.read_live(id, folder).map(|b| (format!("live {folder}"), text(b))));
        }
    }
    for name in store.disk.list(&store.layout.manifests).unwrap() {
        if !name.starts_with('.') {
            let bytes = store.disk.read(&store.layout.manifests.join(&name)).unwrap();
            view.insert(format!("manifest {name}"), text(bytes));
        }
    }
    view
}

/// What a kubelet would mount for the manifests in its folder.
fn mounted_paths(store: &Store) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for manifest in &store.on_disk().manifests {
        let bytes = store.disk.read(&store.layout.manifest(&manifest.workload, &manifest.revision));
        let pod: Value = serde_json::from_slice(&bytes.unwrap()).unwrap();
        for volume in pod::items(&pod["spec"]["volumes"]) {
            let path = Path::new(pod::text(&volume["hostPath"]["path"]));
            let is_live = path.parent().is_some_and(|parent| parent.ends_with(Layout::LIVE));
            paths.push(if is_live { path.join(LiveFile::NAME) } else { path.to_owned() });
        }
    }
    paths
}

fn exists(disk: &MemoryDisk, path: &Path) -> bool {
    disk.inspect(path).is_ok()
}
