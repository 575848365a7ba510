//! Makes the manifest folder and the runtime agree with a workload's state.

use std::time::Duration;

use super::choice::Suspect;
use super::copies::ParentCopy;
use super::gate;
use super::health::{Health, History, PodHealth};
use super::workload::Workload;
use crate::model::{Action, DecisionKind, RevisionId, RevisionRecord, State};

/// SIGTERM frees a starved checkpoint's port sooner than a kill, which first unmaps all its memory.
const SHORT_GRACE: Duration = Duration::from_secs(1);

pub(super) fn checkpoints(workload: &mut Workload<'_>, history: &mut History, suspect: Suspect) {
    let (copies, wanted) = (workload.copies, workload.record.state.active().cloned());
    if let Some(revision) = &wanted
        && workload.is_whole(revision)
        && !workload.is_in_place(revision)
    {
        workload.act(Action::Activate(revision.clone()));
    }
    // An old static copy stays until the new one runs: it may be the only one that can.
    let is_down = |new| copies.checkpoint_health(new) == Health::Down;
    let keeps_old = workload.record.own && wanted.as_ref().is_some_and(is_down);
    let stays = |revision: &RevisionId| Some(revision) == wanted.as_ref() || keeps_old;
    for manifest in workload.manifests().filter(|manifest| !stays(&manifest.revision)) {
        workload.act(Action::Withdraw(manifest.revision.clone()));
    }

    // The kubelet would restart what someone else's copy of our manifest describes.
    if workload.foreign().is_some_and(|foreign| foreign.copy_of.is_some()) {
        return;
    }
    // An apiserver that drains keeps its clients from the one that replaces it.
    let is_apiserver = workload.record.role.is_apiserver();
    // A checkpoint that hangs would keep the port through every try of its parent's.
    let may_hang = workload.record.state == State::HandingOver && suspect == Suspect::Dependency;
    // A kubelet that has not seen the API stops nothing, and one that has lets it drain.
    for (_, copy) in copies.checkpoints.iter().filter(|(revision, _)| !stays(revision)) {
        let is_urgent =
            !copy.is_relieved() && (is_apiserver || (may_hang && copy.shape.host_network));
        let grace = copy.shape.termination_grace;
        stop(workload, history, copy, if is_urgent { grace.min(SHORT_GRACE) } else { grace });
    }
}

/// Stops a parent that has failed or is displaced by a pin, while it keeps the active checkpoint
/// from serving. Unless it has clients to drain, it gets no grace: the checkpoint has only two quick
/// tries at the port.
pub(super) fn parent(workload: &mut Workload<'_>, history: &mut History, parent: &ParentCopy<'_>) {
    let Some(revision) = workload.record.state.active().cloned() else { return };
    let shape = &parent.copy.shape;
    // The checkpoint starts beside it, and takes its clients first.
    let is_relieving = workload.copies.checkpoint(&revision).is_some_and(PodHealth::has_clients);
    let is_needed = parent.copy.has_clients() && parent.copy.health > Health::Failing;
    if is_needed && !is_relieving && workload.can_run_beside(&revision, parent) {
        return;
    }
    let drains = parent.copy.is_relieved() && parent.copy.serves();
    let grace = if drains { shape.termination_grace } else { Duration::ZERO };
    // On a shared port it would get connections whenever nobody steers.
    let is_in_the_way =
        shape.shares_port() || workload.copies.checkpoint_health(&revision) < Health::Running;
    // One that stays up would keep the Lease, with or without a port.
    let has_lease = workload.record.role.has_lease() && parent.copy.is_steady(workload.node.clock);
    let contends = (shape.host_network && is_in_the_way) || has_lease;
    if contends && workload.can_run(&revision) && stop(workload, history, &parent.copy, grace) {
        let why = format!("pod {} kept revision {revision} from serving", parent.known.name);
        workload.note(DecisionKind::Stopped, why);
    }
}

/// Stops a pod that does harm in a surge.
pub(super) fn surge(workload: &mut Workload<'_>, history: &mut History) {
    let (copies, mut harmful) = (workload.copies, Vec::new());
    // It would get clients unseen, or act with no leader election.
    let blocked = gate::blocked(workload).filter(|it| it.old.copy.health > Health::Failing);
    harmful.extend(blocked.as_ref().map(|it| (it.new, it.why.as_str())));
    // If that leaves no parent, the checkpoint stands in.
    let has_way_back = workload.record.last_known_good().is_some_and(|it| workload.can_run(it));
    let is_idle = |parent: &&ParentCopy<'_>| {
        let entry = parent.revision().and_then(|revision| workload.record.revision(revision));
        entry.is_some_and(RevisionRecord::replaces_no_pod)
    };
    if has_way_back && copies.live_parents().count() > 1 {
        let idle = copies.live_parents().filter(is_idle);
        harmful.extend(idle.map(|parent| (parent, "it could take the Lease, and replaces no pod")));
    }
    for (parent, why) in harmful {
        if stop(workload, history, &parent.copy, Duration::ZERO) {
            let why = format!("pod {} may not run beside another: {why}", parent.known.name);
            workload.note(DecisionKind::Stopped, why);
        }
    }
}

/// Returns whether there was anything new to stop.
pub(super) fn stop(
    workload: &mut Workload<'_>,
    history: &mut History,
    copy: &PodHealth<'_>,
    grace: Duration,
) -> bool {
    let mut is_new = false;
    for container in copy.pod.iter().flat_map(|pod| pod.running()) {
        is_new |= history.expect_exit(container);
        workload.act(Action::Stop { container: container.id.clone(), grace });
    }
    is_new
}
