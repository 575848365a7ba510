//! Erases one checkpoint or everything of ours from a node, with or without a daemon on it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;

use super::{is_own, list, live_checkpoints};
use crate::commands::adoption;
use crate::commands::rescue::LocalNode;
use crate::daemon::LockFiles;
use crate::model::{Component, ParentPhase, Record, Role, WorkloadId};
use crate::observe::cri::{Client, Runtime};
use crate::store::Store;
use crate::store::watchdog::Watchdog;

const POLL: Duration = Duration::from_millis(100);
/// An apiserver would drain for as long as it is let.
const GRACE: Duration = Duration::from_secs(5);

/// The workloads whose checkpoint is active, the checkpointer's own aside.
pub(crate) fn standing_in(store: &Store) -> BTreeSet<WorkloadId> {
    let active = store.on_disk().manifests.iter().map(|manifest| manifest.workload.clone());
    active.filter(|id| !is_own(store, id)).collect()
}

/// Returns a warning if checkpoints may still run. Our own manifest goes last: after a power cut the
/// static copy starts, and the node is protected as before.
pub(crate) async fn purge(node: &LocalNode, force: bool) -> Result<Option<String>> {
    let is_late = deadline(node);
    let _lock = take_lock(node, is_late).await?;
    let mut store = Store::open(node.layout.clone())?;
    let active = standing_in(&store);
    ensure!(force || active.is_empty(), "nothing was erased: {} now stands in", list(&active));
    let own: BTreeSet<_> =
        store.records().keys().filter(|id| is_own(&store, id)).cloned().collect();
    let client = Client::new(node.runtime.clone());

    withdraw(&mut store, |id| !own.contains(id))?;
    let others = stop(&client, |id| !own.contains(id), is_late).await;
    adoption::erase_imported(&store, None)?;
    store.empty()?;
    withdraw(&mut store, |_| true)?;
    let stopped = others.and(stop(&client, |_| true, is_late).await);
    Ok(stopped.err().map(|error| format!("{error:#}")))
}

/// The daemon would save a parent again at once. With no runtime to ask, none is known to run.
pub(crate) async fn check_has_no_parent(
    node: &LocalNode,
    id: &WorkloadId,
    record: &Record,
) -> Result<()> {
    let running = Runtime::new(Client::new(node.runtime.clone())).pods(|_| false).await;
    let asks =
        |uid| record.parents.get(uid).is_some_and(|p| p.phase == ParentPhase::Live && !p.opted_out);
    if let Some(parent) = running.iter().flatten().find(|pod| pod.ready && asks(&pod.uid)) {
        bail!(
            "pod {} would be saved again; first delete {id}, or remove its checkpoint annotation",
            parent.name
        );
    }
    Ok(())
}

/// Returns a warning if the checkpoint may still run. Cut short, it leaves the workload whole, and
/// the daemon carries on with it.
pub(crate) async fn forget(
    node: &LocalNode,
    id: &WorkloadId,
    works_elsewhere: bool,
) -> Result<Option<String>> {
    let is_late = deadline(node);
    let _lock = take_lock(node, is_late).await?;
    let mut store = Store::open(node.layout.clone())?;
    withdraw(&mut store, |other| other == id)?;
    let stopped = stop(&Client::new(node.runtime.clone()), |other| other == id, is_late).await;
    adoption::erase_imported(&store, Some(id))?;
    let role = store.records().get(id).map(|record| record.role);
    store.erase(id)?;
    if let (Some(Role::ControlPlane(component)), true) = (role, works_elsewhere) {
        do_without(&mut store, component)?;
    }
    store.amend_orders(|orders| {
        orders.pins.remove(id);
        orders.unpivoted.remove(id);
    })?;
    Ok(stopped.err().map(|error| format!("{error:#}")))
}

/// The verdict no longer misses it.
pub(crate) async fn forget_component(node: &LocalNode, component: Component) -> Result<()> {
    let _lock = take_lock(node, deadline(node)).await?;
    do_without(&mut Store::open(node.layout.clone())?, component)
}

fn do_without(store: &mut Store, component: Component) -> Result<()> {
    let others = store.header().components.iter().filter(|other| **other != component);
    store.write_components(others.copied().collect())
}

/// Gives a test of whether the command's time is up.
fn deadline(node: &LocalNode) -> impl Fn() -> bool + Copy {
    let deadline = Instant::now().checked_add(node.timeout);
    move || deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

async fn take_lock(node: &LocalNode, is_late: impl Fn() -> bool) -> Result<(LockFiles, Watchdog)> {
    let (lock, watchdog) = (LockFiles::open(&node.lock_file)?, Watchdog::start()?);
    while !(lock.try_announce_purge()? && lock.try_lead()?) {
        ensure!(
            !is_late(),
            "nothing was erased: whoever holds {} did not give way",
            node.lock_file.display()
        );
        tokio::time::sleep(POLL).await;
    }
    Ok((lock, watchdog))
}

fn withdraw(store: &mut Store, wanted: impl Fn(&WorkloadId) -> bool) -> Result<()> {
    let manifests = store.on_disk().manifests.clone();
    let mut manifests = manifests.iter().filter(|manifest| wanted(&manifest.workload));
    manifests.try_for_each(|manifest| store.withdraw(&manifest.workload, &manifest.revision))
}

/// A kubelet that has not seen the API stops nothing when a manifest goes.
async fn stop(
    client: &Client,
    wanted: impl Fn(&WorkloadId) -> bool,
    is_late: impl Fn() -> bool,
) -> Result<()> {
    let mut runtime = Runtime::new(client.clone());
    let mut has_tried = false;
    loop {
        let running = runtime.pods(|_| false).await.context("the runtime does not answer")?;
        let pods: Vec<_> = live_checkpoints(&running).filter(|(id, _)| wanted(id)).collect();
        if pods.is_empty() {
            return Ok(());
        }
        if has_tried && is_late() {
            bail!("the runtime did not stop {}", list(pods.iter().map(|(_, pod)| &pod.name)));
        }
        let containers = pods.iter().flat_map(|(_, pod)| pod.running());
        join_all(containers.map(|container| client.stop(&container.id, GRACE))).await;
        has_tried = true;
        tokio::time::sleep(POLL).await;
    }
}
