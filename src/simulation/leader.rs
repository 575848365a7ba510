//! The copy of the checkpointer that leads, on the real store.

use std::rc::Rc;
use std::time::Duration;

use super::clock::{SECOND, Time};
use super::host::Watches;
use super::kubelet::MANIFESTS;
use super::workloads::{App, Behaviour, Key, Template};
use crate::daemon::{self, Writers};
use crate::model::{Record, RevisionId, WorkloadId};
use crate::plan::{Identity, Settings};
use crate::store::{Layout, MemoryDisk, Store};

pub(super) const GRACE: Time = 20 * SECOND;
pub(super) const TRIAL: Time = 20 * SECOND;
pub(super) const HANDOVER_TIMEOUT: Time = 30 * SECOND;

pub(super) struct Leader {
    pub(super) identity: Identity,
    pub(super) real: daemon::Leader,
    pub(super) watches: Watches,
}

pub(super) fn layout() -> Layout {
    Layout { store: "/store".into(), manifests: MANIFESTS.into() }
}

/// With a salt from the seed. Revisions' names decide the order of manifests, and a run must replay.
pub(super) fn create_store(disk: &Rc<MemoryDisk>, seed: u64) {
    let mut store = Store::open_on(disk.clone(), layout()).unwrap();
    store.prepare("node").unwrap();
    let mut header = serde_json::to_value(store.header()).unwrap();
    header["salt"] = seed.to_string().into();
    store.write_header(serde_json::from_value(header).unwrap()).unwrap();
}

impl Leader {
    pub(super) fn start(identity: Identity, disk: &Rc<MemoryDisk>) -> Option<Self> {
        let mut store = Store::open_on(disk.clone(), layout()).ok()?;
        assert_eq!(store.take_damage(), [""; 0], "promise 3: the store is damaged");
        store.prepare("node").ok()?;
        let settings = Settings {
            grace_period: Duration::from_millis(GRACE),
            trial_period: Duration::from_millis(TRIAL),
            handover_timeout: Duration::from_millis(HANDOVER_TIMEOUT),
            identity: identity.clone(),
        };
        let real = daemon::Leader::new(
            store,
            settings,
            ["kube-system".to_owned()].into(),
            Writers::in_place(),
        );
        Some(Self { identity, real, watches: Watches::default() })
    }

    pub(super) fn record(&self, app: App) -> Option<&Record> {
        self.real.records.iter().find_map(|(id, record)| (App::of(id) == app).then_some(record))
    }

    pub(super) fn has_proven(&self, app: App) -> bool {
        self.record(app).is_some_and(|record| record.revisions.iter().any(|r| r.proven))
    }

    pub(super) fn newest_apiserver_key(&self) -> Option<Key> {
        let (id, record) =
            self.real.records.iter().find(|(id, _)| App::of(id) == App::Apiserver)?;
        Some(self.read(id, &record.assigned()?.id).1)
    }

    /// Whether a revision would serve, by what is in its files.
    pub(super) fn is_truly_good(&self, id: &WorkloadId, revision: &RevisionId) -> bool {
        let (template, key) = self.read(id, revision);
        template.behaviour == Behaviour::Good && !key.ruined
    }

    fn read(&self, id: &WorkloadId, revision: &RevisionId) -> (Template, Key) {
        let draft =
            self.real.store.read_draft(id, revision).expect("promise 4: the way back is gone");
        let key =
            draft.contents.values().next().map(|bytes| serde_json::from_slice(bytes).unwrap());
        (Template::of_manifest(&draft.snapshot.pod), key.unwrap_or_default())
    }
}
