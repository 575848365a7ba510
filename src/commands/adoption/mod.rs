//! Takes a node over from bootkube's checkpointer. At every step one of the two can boot the node.
//!
//! 1. Its static copy never yields the lock, so the kubelet is made to restart it.
//! 2. Its checkpoints become unproven revisions, and ours replace those that are active.
//! 3. Once our static copy runs, its own is removed.

mod checkpoint;
mod naming;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use self::checkpoint::{Checkpoint, INACTIVE};
use crate::model::{Origin, Parent, Reach, Records, RuntimePod, State, WorkloadId, keys};
use crate::observe::api::Pods;
use crate::plan::Identity;
use crate::store::{Layout, Store};

/// Longer than bootkube's pass, which puts a changed manifest back.
const DISLODGE_EVERY: Duration = Duration::from_secs(10);
/// The API's list names a checkpoint's workload for certain, so it is worth a short wait.
const LIST_PATIENCE: Duration = Duration::from_secs(2);

/// Runs for as long as the DaemonSet's copy waits for the lock.
///
/// The kubelet restarts a static pod whose manifest changes, and we are first in the queue for the
/// lock that this frees. Removing the manifest would leave nothing to start at boot.
pub(crate) async fn dislodge(layout: &Layout, identity: &Identity, node_name: &str) -> ! {
    // bootkube also checkpoints our pod, and that copy has a static pod's name.
    let is_daemon_set_copy =
        matches!(identity, Identity::Pod { name, .. } if !name.ends_with(&format!("-{node_name}")));
    if !is_daemon_set_copy {
        std::future::pending::<()>().await;
    }
    loop {
        // The lock may be free, or about to be yielded.
        tokio::time::sleep(Duration::from_secs(1)).await;
        for Checkpoint { path, mut pod, .. } in checkpointers(&layout.manifests) {
            pod["metadata"]["annotations"][keys::RESTARTED] = fastrand::u32(..).to_string().into();
            let store = Store::open(layout.clone());
            match store.and_then(|store| store.replace_foreign(&path, pod.to_string().as_bytes())) {
                Ok(()) => tracing::info!("restarting {} to take the lock from it", path.display()),
                Err(error) => tracing::warn!("bootkube's checkpointer keeps the lock: {error:#}"),
            }
        }
        tokio::time::sleep(DISLODGE_EVERY).await;
    }
}

/// What a leader has left to do. Each step may be repeated after a crash.
pub(crate) struct Adoption {
    began: Instant,
    /// Oldest first, and the active ones last.
    to_import: Vec<Checkpoint>,
    to_remove: Vec<Checkpoint>,
}

impl Adoption {
    pub(crate) fn new(store: &Store) -> Self {
        let layout = store.layout();
        let mut inactive = Checkpoint::all_in(&root(layout).join(INACTIVE));
        inactive.retain(|found| !store.header().imported.contains(&found.key()));
        let found = inactive.into_iter().chain(Checkpoint::all_in(&layout.manifests));
        Self {
            began: Instant::now(),
            // As our own oldest revision, bootkube's checkpointer would become our static copy.
            to_import: found.filter(|found| !found.is_checkpointer()).collect(),
            to_remove: checkpointers(&layout.manifests),
        }
    }

    /// Must come before the first save, so that what a parent has now is the newer revision.
    pub(crate) fn import(
        &mut self,
        store: &mut Store,
        records: &mut Records,
        reach: Reach,
        pods: Option<&Pods>,
    ) {
        let is_time =
            pods.is_some() || reach == Reach::Away || self.began.elapsed() >= LIST_PATIENCE;
        if self.to_import.is_empty() || !is_time || store.on_disk().orders.pause.is_some() {
            return;
        }
        let mut header = store.header().clone();
        let saved: Vec<_> =
            records.iter().map(|(id, r)| (id.clone(), r.assigned().cloned())).collect();
        for found in std::mem::take(&mut self.to_import) {
            match import(&found, store, records, pods) {
                Ok(()) => drop(header.imported.insert(found.key())),
                Err(error) => tracing::warn!("{} stays as it is: {error:#}", found.path.display()),
            }
        }
        for (id, newest) in saved {
            if let Some((record, newest)) = records.get_mut(&id).zip(newest) {
                record.assign(&newest.id, newest.saved);
            }
        }
        if let Err(error) = store.write_header(header) {
            tracing::warn!("bootkube's checkpoints will be imported again: {error:#}");
        }
    }

    /// Removes bootkube's static copy once ours runs.
    pub(crate) fn finish(&mut self, store: &Store, records: &Records, running: &[RuntimePod]) {
        let is_ours = |pod: &RuntimePod| match &pod.origin {
            Origin::Checkpoint { workload, .. } => records.get(workload).is_some_and(|r| r.own),
            Origin::Api { .. } | Origin::Static(_) => false,
        };
        if self.to_remove.is_empty() || !running.iter().any(|pod| pod.is_alive() && is_ours(pod)) {
            return;
        }
        for Checkpoint { path, .. } in std::mem::take(&mut self.to_remove) {
            match store.remove_foreign(&path) {
                Ok(()) => tracing::info!("removed bootkube's checkpointer, {}", path.display()),
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
    }
}

fn import(
    found: &Checkpoint,
    store: &mut Store,
    records: &mut Records,
    pods: Option<&Pods>,
) -> Result<()> {
    let listed = pods.iter().flat_map(|list| &list.items).map(|pod| &pod.summary);
    let id = naming::workload(&found.pod, listed)?;
    let draft = found.draft(&id, root(store.layout()))?;
    let parent = found.parent();

    let mut record = records.get(&id).cloned().unwrap_or_default();
    if record.revisions.is_empty() {
        record.role = draft.snapshot.role;
        record.stands_for = parent.clone();
    }
    if !parent.uid.is_empty() {
        record
            .parents
            .entry(parent.uid)
            .or_insert(Parent { name: parent.name, ..Parent::default() });
    }
    let revision = store.save(&draft, &mut record, Timestamp::now())?;
    let record = records.entry(id.clone()).insert_entry(record).into_mut();
    tracing::info!(workload = %id, "imported {} as revision {revision}", found.path.display());

    // It may be the only apiserver, so ours is in place, and remembered, before it goes.
    if found.path.starts_with(&store.layout().manifests) {
        if record.state.active().is_none() {
            store.activate(&id, &revision, record)?;
            record.state = State::StandingIn { revision };
            store.commit(&id, record)?;
        }
        store.remove_foreign(&found.path)?;
        store.refresh()?;
    }
    Ok(())
}

/// Removes bootkube's own files of the checkpoints that were imported. They hold the same Secrets.
pub(crate) fn erase_imported(store: &Store, only: Option<&WorkloadId>) -> Result<()> {
    let imported = store.header().imported.iter().filter_map(|key| key.split_once('/'));
    let paths: BTreeSet<_> = imported
        .filter(|(namespace, name)| {
            only.is_none_or(|id| id.namespace == *namespace && id.could_name(name))
        })
        .flat_map(|(namespace, name)| checkpoint::files_of(root(store.layout()), namespace, name))
        .collect();
    paths.iter().try_for_each(|path| store.remove_foreign(path))
}

fn checkpointers(manifests: &Path) -> Vec<Checkpoint> {
    Checkpoint::all_in(manifests).into_iter().filter(Checkpoint::is_checkpointer).collect()
}

/// bootkube keeps its folders beside the manifest folder.
fn root(layout: &Layout) -> &Path {
    layout.manifests.parent().unwrap_or(&layout.manifests)
}
