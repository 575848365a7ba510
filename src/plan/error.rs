//! The one error that a workload shows. It is worked out afresh, so one that passes reveals the next.

use super::choice::Suspect;
use super::memory::Memory;
use super::workload::Workload;
use super::{gate, registration};
use crate::model::{HoldUp, ParentPhase, Pause, Problem, Reason, RevisionId, State};

pub(super) fn of(
    workload: &Workload<'_>,
    memory: &Memory,
    serving: Option<&RevisionId>,
) -> Option<Problem> {
    // A revision that replaces no pod keeps every parent away, whatever has become of the Node.
    let assigned = workload.record.assigned();
    let may_be_cause = assigned.is_some_and(|it| it.replaces_no_pod() || it.awaits_own_pod);
    fault(workload, memory, serving)
        .or_else(|| order(workload))
        .or_else(|| registration::problem(workload).filter(|_| !may_be_cause))
        .or_else(|| not_serving(workload, memory))
        .or_else(|| gate::problem(workload))
        .or_else(|| lasting_error(workload, memory))
}

fn fault(
    workload: &Workload<'_>,
    memory: &Memory,
    serving: Option<&RevisionId>,
) -> Option<Problem> {
    let asking = workload.record.asking_parents().map(|(_, parent)| parent);
    let unsaved = asking.max_by_key(|parent| parent.created).and_then(|p| p.fault.as_ref());
    if let Some(fault) = memory.fault.as_ref().or(unsaved) {
        return Some(fault.clone());
    }
    let newest = workload.record.assigned().map(|entry| &entry.id);
    // An older revision that was never proven is no loss while the newest serves.
    let matters = |id: &&RevisionId| workload.record.is_good(id) || serving != newest;
    workload.record.ways_back().take(1).filter(matters).chain(newest).find_map(|revision| {
        if !workload.is_whole(revision) {
            return Some(Reason::RevisionDamaged.because(format!(
                "Revision {revision} is damaged on disk and will be skipped. Check the disk; \
                     it is saved again if a parent still uses it."
            )));
        }
        // The kubelet pulls a new pod's image only now.
        let parent =
            workload.copies.newest_parent().filter(|p| p.known.revision.as_ref() == Some(revision));
        let is_new =
            parent.is_some_and(|p| p.known.run.is_none()) && !workload.record.is_good(revision);
        let image = workload
            .missing_image(revision)
            .filter(|_| !is_new || workload.record.status.held_up)?;
        Some(Reason::ImageMissing.because(format!(
            "Revision {revision} needs the image {image}, which this node does not have. \
                 Pull or import it, or undo the rollout."
        )))
    })
}

fn order(workload: &Workload<'_>) -> Option<Problem> {
    if workload.record.own {
        return None;
    }
    let pause = workload.node.observed.disk.orders.pause;
    let paused =
        || Reason::Paused.because("Nothing is activated or judged. Run `pod-checkpointer resume`.");
    if pause == Some(Pause::Stop) {
        return Some(paused());
    }
    if let Some(foreign) = workload.foreign().filter(|_| workload.record.state != State::Retiring) {
        return Some(Reason::StaticPodPresent.because(format!(
            "It is saved, but not activated while {} is in the manifest folder. \
                 Move that file out of the folder when the parent should take over.",
            foreign.file
        )));
    }
    if let Some((rival, true)) = workload.node.rivals.chosen_over(workload.id)
        && workload.record.asking_parents().next().is_some()
    {
        return Some(Reason::DuplicateComponent.because(format!(
            "It is saved, but not activated: {rival} runs the same component on the same port. \
                 Delete one of the two."
        )));
    }
    let is_vacant =
        workload.record.state == State::Standby && workload.copies.running_parent().is_none();
    if is_vacant && !workload.has_slot {
        return Some(Reason::NoPodSlot.because(
            "No parent runs, and its checkpoint would take a pod slot that a parent needs. \
                 Raise the kubelet's maxPods, or run fewer pods on this node.",
        ));
    }
    if let State::Pinned { revision } = &workload.record.state {
        return Some(Reason::Pinned.because(format!(
            "An operator pinned revision {revision}. Fix the workload, then run \
                 `pod-checkpointer rollback --release {}`.",
            workload.id
        )));
    }
    pause.map(|_| paused())
}

fn lasting_error(workload: &Workload<'_>, memory: &Memory) -> Option<Problem> {
    let assigned = workload.record.assigned()?;
    if let Some(failure) = &assigned.failure {
        let other_cause = if assigned.replaces_no_pod() {
            " If something else kept that pod away, mend that, and delete this workload's pod."
        } else {
            ""
        };
        return Some(Reason::RevisionFailed.because(format!(
            "Revision {} failed its trial: {}. Undo the change, with `kubectl rollout undo` \
                 or by restoring its Secret or ConfigMap.{other_cause}",
            assigned.id, failure.why
        )));
    }
    if matches!(workload.record.state, State::FellBack { .. }) {
        return Some(Reason::ParentFailed.because(
            "The parent failed, and the checkpoint took over. Read the parent's log, then \
                 delete the pod to let a new one try.",
        ));
    }
    unchecked(workload)
        .or_else(|| absent_parent(workload, memory))
        .or_else(|| idle_parent(workload))
        .or_else(|| dead_token(workload))
}

fn unchecked(workload: &Workload<'_>) -> Option<Problem> {
    let entry = workload.record.assigned().filter(|entry| entry.awaits_own_pod)?;
    workload.node.replacements.is_held_up.then(|| {
        Reason::NotChecked.because(format!(
            "Revision {} is not proven until it replaces the checkpointer's own pod, which was \
             missing before it came. Install the checkpointer again. If its pod stays away, run \
             `pod-checkpointer rollback {}`.",
            entry.id, workload.id
        ))
    })
}

fn absent_parent(workload: &Workload<'_>, memory: &Memory) -> Option<Problem> {
    if !workload.record.is_deleted() || workload.record.state.active().is_none() {
        return None;
    }
    let is_held_up = workload.record.status.held_up;
    if workload.record.own && !workload.node.replacements.has_suspect {
        return (workload.node.has_essential && is_held_up).then(|| {
                Reason::UninstallBlocked.because(
                    "The checkpointer's workload is gone, but the control plane depends on it. \
                     Install it again, or run `pod-checkpointer unpivot` or `pod-checkpointer purge`.",
                )
            });
    }
    if let Some(why) = memory.experiment.why_still_needed(workload) {
        return Some(Reason::StillNeeded.because(format!(
                "The parent seems to have left this node, but the checkpoint stays: {why}. Bring \
                 the parent back, or run `pod-checkpointer unpivot` or `pod-checkpointer forget {}`.",
                workload.id
            )));
    }
    is_held_up.then_some(())?;
    let token =
        if dead_token(workload).is_some() { " Its token died with the parent." } else { "" };
    Some(Reason::ReplacementMissing.because(format!(
        "The parent is deleted and no replacement is bound to this node, so the checkpoint \
             stands in.{token} See why with `kubectl describe`, or undo the rollout."
    )))
}

fn not_serving(workload: &Workload<'_>, memory: &Memory) -> Option<Problem> {
    let record = &*workload.record;
    if record.role.is_apiserver() && workload.node.observed.etcd_is_down {
        return Some(Reason::NotServing.because(
            "etcd does not answer, or has no quorum, so no revision is blamed. Start etcd here, or \
             enough of the other masters.",
        ));
    }
    (memory.recovery.suspect == Suspect::Dependency).then(|| {
        let crash =
            record.status.crash.as_ref().map(|crash| format!(": {crash}")).unwrap_or_default();
        Reason::NotServing.because(format!(
            "No revision serves{crash}. The cause probably lies outside the pod, so check what it \
             depends on: etcd, certificates and files on the host."
        ))
    })
}

fn idle_parent(workload: &Workload<'_>) -> Option<Problem> {
    let record = &*workload.record;
    let stands_in = matches!(record.state, State::StandingIn { .. }) && !record.own;
    workload.pod_list().filter(|_| stands_in && record.status.held_up)?;
    let why = match workload.copies.parent().map(|parent| parent.hold_up) {
        Some(Some(HoldUp::Stuck(reason))) => reason,
        Some(Some(HoldUp::BackOff { .. })) => "it is in back-off",
        Some(None) => "the kubelet has not started it",
        None => "it has ended and is not replaced yet",
    };
    Some(Reason::ParentNotStarting.because(format!(
        "The checkpoint stands in for a parent that does not start: {why}. See why with \
             `kubectl describe pod`, or undo the rollout."
    )))
}

fn dead_token(workload: &Workload<'_>) -> Option<Problem> {
    let record = &*workload.record;
    let revision = workload.record.state.active().or_else(|| workload.record.ways_back().next())?;
    let is_there = |uid: &String| {
        workload.record.parents.get(uid).is_some_and(|p| p.phase != ParentPhase::Terminating)
    };
    let has_died = !workload.stored(revision)?.token_holders.iter().all(is_there);
    // A successor brings a new one within moments.
    let is_due =
        !record.status.held_up && record.asking_parents().all(|(_, p)| p.revision.is_none());
    (has_died && !is_due && workload.record.state != State::Retiring).then(|| {
        Reason::TokenDead.because(format!(
            "The token of revision {revision} died with its pod, so the API would refuse it. \
                 Mount a service-account-token Secret for one that outlives the pod."
        ))
    })
}
