//! A workload's structured status. Errors are worked out afresh, so one that passes reveals the next.

use k8s_openapi::jiff::Timestamp;

use super::choice::Suspect;
use super::deadline::Deadline;
use super::memory::Memory;
use super::registration;
use super::state::TimedState;
use super::transition::ORDINARY_START;
use super::workload::Workload;
use crate::model::{HoldUp, ParentPhase, Pause, Problem, Reason, RevisionId, ServedBy, State};

pub(super) fn update(workload: &mut Workload<'_>, memory: &mut Memory) {
    let (node, record) = (workload.node, &*workload.record);
    let now =
        Timestamp::from_second(node.clock.now.wall.as_second()).unwrap_or(node.clock.now.wall);
    let assigned = record.assigned().map(|entry| entry.id.clone());
    let last_known_good = record.last_known_good().cloned();
    let (served_by, active) = served_by(workload, memory);
    // An erasure is tried once a grace period, and its fault must show in between.
    let is_leaving = record.state == State::Retiring || memory.uninstall.has_begun;
    let earlier = memory.fault.take().filter(|_| is_leaving);
    memory.fault = node.observed.faults.get(workload.id).cloned().or(earlier);
    let error = fault(workload, memory, active.as_ref())
        .or_else(|| order(workload))
        .or_else(|| registration::problem(workload))
        .or_else(|| lasting_error(workload, memory));

    let status = &mut workload.record.status;
    let since = &mut status.since;
    set(&mut status.assigned, assigned, &mut since.assigned, now);
    set(&mut status.last_known_good, last_known_good, &mut since.last_known_good, now);
    // With no runtime, what was last seen stands.
    if node.observed.runtime.is_some() {
        set(&mut status.served_by, served_by, &mut since.served_by, now);
        set(&mut status.active, active, &mut since.active, now);
        set(&mut status.error, error, &mut since.error, now);
    }
}

/// A copy that is not probed, or not yet, is taken to be what it was.
fn served_by(workload: &Workload<'_>, memory: &Memory) -> (ServedBy, Option<RevisionId>) {
    let record = &*workload.record;
    let was = record.status.served_by;
    workload.copies.served_by(record, record.state.active(), |parent| match parent {
        _ if record.own => true,
        Some(parent) => {
            was == ServedBy::Parent
                || (record.state == State::Standby && !memory.trials.is_on_trial(workload, parent))
        }
        None => was == ServedBy::Checkpoint,
    })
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
        let image = workload.missing_image(revision)?;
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
        return Some(Reason::RevisionFailed.because(format!(
            "Revision {} failed its trial: {}. Undo the change, with `kubectl rollout undo` \
                 or by restoring its Secret or ConfigMap.",
            assigned.id, failure.why
        )));
    }
    if matches!(workload.record.state, State::FellBack { .. }) {
        return Some(Reason::ParentFailed.because(
            "The parent failed, and the checkpoint took over. Read the parent's log, then \
                 delete the pod to let a new one try.",
        ));
    }
    absent_parent(workload, memory)
        .or_else(|| idle_parent(workload, memory))
        .or_else(|| dead_token(workload))
}

fn absent_parent(workload: &Workload<'_>, memory: &Memory) -> Option<Problem> {
    if !workload.record.is_deleted() || workload.record.state.active().is_none() {
        return None;
    }
    if workload.record.own {
        return workload.node.has_essential.then(|| {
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
    let token =
        if dead_token(workload).is_some() { " Its token died with the parent." } else { "" };
    Some(Reason::ReplacementMissing.because(format!(
        "The parent is deleted and no replacement is bound to this node, so the checkpoint \
             stands in.{token} See why with `kubectl describe`, or undo the rollout."
    )))
}

fn idle_parent(workload: &Workload<'_>, memory: &Memory) -> Option<Problem> {
    if workload.record.own {
        return None;
    }
    if memory.recovery.suspect == Suspect::Dependency {
        return Some(Reason::NotServing.because(
            "No revision serves, so the cause probably lies outside the pod. Check what it \
                 depends on: etcd, certificates and files on the host.",
        ));
    }
    let TimedState::StandingIn(active) = &memory.state else { return None };
    let is_late = workload.node.clock.has_passed(Deadline::Start, active.since, ORDINARY_START);
    workload.pod_list().filter(|_| is_late)?;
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
    let revision = workload.record.state.active().or_else(|| workload.record.ways_back().next())?;
    let is_there = |uid: &String| {
        workload.record.parents.get(uid).is_some_and(|p| p.phase != ParentPhase::Terminating)
    };
    let has_died = !workload.stored(revision)?.token_holders.iter().all(is_there);
    (has_died && workload.record.state != State::Retiring).then(|| {
        Reason::TokenDead.because(format!(
            "The token of revision {revision} died with its pod, so the API would refuse it. \
                 Mount a service-account-token Secret for one that outlives the pod."
        ))
    })
}

fn set<T: PartialEq>(field: &mut T, value: T, since: &mut Option<Timestamp>, now: Timestamp) {
    if *field != value || since.is_none() {
        (*field, *since) = (value, Some(now));
    }
}
