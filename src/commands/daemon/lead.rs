//! The leader's loop: a pass, with the care of the store before it and the reports after.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::config::Config;
use crate::commands::adoption::Adoption;
use crate::daemon::{Host, Housekeeping, Inquiries, Leader, LockFiles, Machine, Writers};
use crate::model::Action;
use crate::observe::api::Api;
use crate::observe::cri;
use crate::report::{Pass, Reporter};
use crate::store::Store;

/// However long a pass took, the runtime gets this long before it is polled again.
const SHORTEST_REST: Duration = Duration::from_millis(20);
/// While it is not known whose cluster the store belongs to.
const CLAIM_RETRY: Duration = Duration::from_millis(250);

#[derive(PartialEq, Eq)]
pub(super) enum End {
    Yielded,
    Uninstalled,
}

/// Returns after an uninstall, or when a command or another copy asks for the lock.
pub(super) async fn lead(
    config: &Config,
    reporter: &mut Reporter,
    lock: &LockFiles,
) -> Result<End> {
    let Config { node_name, namespaces, settings, .. } = config;
    let mut store = Store::open(config.layout.clone())?;
    store.prepare(node_name)?;
    let wake = Rc::new(Notify::new());
    let api = Api::start(config.kubeconfig.clone(), node_name, namespaces.clone(), wake.clone());
    let mut machine = Machine::new(api, cri::Client::new(config.runtime.clone()), wake.clone());
    let (mut housekeeping, mut adoption) = (Housekeeping::new(&store), Adoption::new(&store));
    let writers = Writers::on_threads(wake.clone());
    let mut leader = Leader::new(store, settings.clone(), namespaces.clone(), writers);
    let inquiries = Inquiries::listen(&config.lock_file, wake.clone());
    let inquiries = inquiries.inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = node_name, "leading");
    loop {
        if lock.is_purge_announced() {
            tracing::info!("yielding to `purge` or `forget`");
            reporter.leave_node().await;
            return Ok(End::Yielded);
        }
        let Leader { store, records, .. } = &mut leader;
        let mut rest = CLAIM_RETRY;
        if housekeeping.claim(store, records, &machine.api) {
            let (waiting, pods) = (inquiries.take(), machine.api.pods());
            housekeeping.keep(store, records, &machine.api, pods.as_ref(), &settings.identity);
            adoption.import(store, records, machine.api.reach(), pods.as_ref());
            if pass(&mut leader, &mut machine, reporter).await {
                return Ok(End::Uninstalled);
            }
            waiting.answer(&leader.progress()).await;
            adoption.finish(
                &leader.store,
                &leader.records,
                machine.runtime().pods.unwrap_or_default(),
            );
            let until = |due: Instant| due.saturating_duration_since(Instant::now());
            rest = leader.due().map(|due| until(due).max(SHORTEST_REST)).unwrap_or_default();
        }
        if leader.should_yield(settings.identity.is_static_copy() && lock.is_requested(), &machine)
        {
            tracing::info!("yielding to the DaemonSet's copy");
            return Ok(End::Yielded);
        }
        let _woken = timeout(rest, wake.notified()).await;
    }
}

/// Returns whether the checkpointer has uninstalled.
async fn pass(leader: &mut Leader, machine: &mut Machine, reporter: &mut Reporter) -> bool {
    let plan = leader.decide(machine).await;
    if plan.actions.iter().any(|(_, action)| *action == Action::Uninstall) {
        reporter.leave_node().await;
    }
    let (decisions, has_uninstalled) = leader.act(plan, machine).await;
    let progress = leader.progress();
    // At boot and in a handover the runtime has more urgent work.
    if progress.has_pod_list && !leader.deadlines.awaits_port_race() {
        machine.hold_images(&leader.store);
    }
    let runtime = machine.runtime();
    reporter.report(&Pass {
        decisions: &decisions,
        faults: &leader.faults,
        has_uninstalled,
        records: &leader.records,
        store: &leader.store,
        api: &machine.api,
        progress: &progress,
        runtime: runtime.pods,
        images: runtime.images,
        holds: machine.holds(),
    });
    has_uninstalled
}
