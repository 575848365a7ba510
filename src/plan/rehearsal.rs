//! Starts the revision that a boot would use beside its parent, and sees whether it serves. The daemon
//! does all of it, so a command that is killed leaves nothing behind.

use std::time::Duration;

use super::active::Active;
use super::blame;
use super::choice::Recovery;
use super::deadline::{Deadline, Timer};
use super::health::Health;
use super::workload::Workload;
use crate::model::{
    DecisionKind, Rehearsal, RehearsalPhase, Rehearsed, RevisionId, RuntimePod, State,
};

/// Long enough to show a crash right after its start.
const SERVES_FOR: Duration = Duration::from_secs(2);

/// For the state table.
pub(super) enum RehearsalNews {
    Begins(RevisionId),
    Ends,
}

#[derive(Default)]
pub(super) struct RehearsalWatch {
    unready: Timer,
    serving: Timer,
}

impl RehearsalWatch {
    pub(super) fn watch(
        &mut self,
        workload: &mut Workload<'_>,
        active: Option<&Active>,
    ) -> Option<RehearsalNews> {
        let order = workload.node.observed.disk.orders.rehearsals.get(workload.id).copied();
        let known = workload.record.rehearsal.clone();
        if let Some(known) = known.as_ref().filter(|it| it.phase == RehearsalPhase::Running) {
            return self.follow(workload, active, order == Some(known.order));
        }
        let order = order.filter(|order| known.is_none_or(|known| known.order != *order))?;
        if is_checkpoint_stopping(workload) {
            return None;
        }
        *self = Self::default();
        let (phase, news) = match choose(workload) {
            Ok(revision) => (RehearsalPhase::Running, Some(RehearsalNews::Begins(revision))),
            Err(why) => (RehearsalPhase::Abandoned(why), None),
        };
        workload.record.rehearsal = Some(Rehearsal { order, phase, crashed: None });
        news
    }

    fn follow(
        &mut self,
        workload: &mut Workload<'_>,
        active: Option<&Active>,
        is_wanted: bool,
    ) -> Option<RehearsalNews> {
        let active = active.filter(|_| workload.record.is_rehearsing() && has_parent(workload));
        let Some(Active { revision, .. }) = active else {
            // The checkpoint may be needed now, so the usual rules have it.
            set_phase(workload, RehearsalPhase::Abandoned("its parent stopped serving".into()));
            return None;
        };
        if !is_wanted {
            set_phase(workload, RehearsalPhase::Abandoned("the order was withdrawn".into()));
            return Some(RehearsalNews::Ends);
        }
        let failure = self.judge(workload, revision)?.err();
        let why = match &failure {
            Some(why) => format!("revision {revision} failed its rehearsal: {why}"),
            None => format!("revision {revision} served in its rehearsal"),
        };
        let kind = if failure.is_some() { DecisionKind::Warning } else { DecisionKind::Rehearsed };
        workload.note(kind, why);
        let at = workload.node.clock.wall_second();
        if let Some(entry) = workload.record.revision_mut(revision) {
            entry.rehearsed = Some(Rehearsed { at, failure });
        }
        let crashed = workload.copies.checkpoint(revision).and_then(|copy| copy.crashed);
        if let Some(rehearsal) = &mut workload.record.rehearsal {
            rehearsal.phase = RehearsalPhase::Ended(revision.clone());
            rehearsal.crashed = crashed.map(|(container, _)| container.id.clone());
        }
        Some(RehearsalNews::Ends)
    }

    /// `None` until it is plain.
    fn judge(
        &mut self,
        workload: &Workload<'_>,
        revision: &RevisionId,
    ) -> Option<Result<(), String>> {
        let (copies, clock) = (workload.copies, workload.node.clock);
        let copy = copies.checkpoint(revision);
        let serves = copy.is_some_and(|copy| copies.serves_alone(copy));
        self.serving.run_while(serves, clock.now);
        if clock.has_passed(Deadline::Steady, self.serving.since(), SERVES_FOR) {
            return Some(Ok(()));
        }
        let Some(stored) = workload.stored(revision).filter(|_| workload.can_run(revision)) else {
            return Some(Err(blame::CANNOT_RUN.to_owned()));
        };
        let time = blame::time_to_serve(workload, &stored.shape, Some(revision));
        let timed_out =
            blame::time_out(workload, &mut self.unready, Some(time).filter(|_| !serves));
        let fault = copy.and_then(|copy| {
            let fault = blame::fault(workload, copy)?;
            // The pod is about to go, so `kubectl logs` would not find it.
            let crash = copy.pod.zip(copy.crashed).map(|(pod, (it, exit))| pod.crash(it, exit));
            Some(crash.map_or(fault, |crash| crash.summary()))
        });
        fault.or(timed_out).map(Err)
    }
}

/// A new pod beside an old one is as good as a rehearsal of a revision that is not on trial. If it
/// fails, as when a file has gone from the host, so would a boot.
pub(super) fn note_start(
    workload: &mut Workload<'_>,
    revision: &RevisionId,
    pod: &str,
    fault: Option<String>,
) {
    let at = workload.node.clock.wall_second();
    let Some(entry) = workload.record.revision_mut(revision) else { return };
    if entry.rehearsed.as_ref().is_some_and(|it| it.failure.is_some()) == fault.is_some() {
        return;
    }
    let failure = fault.map(|why| format!("as pod {pod}, {why}"));
    entry.rehearsed = Some(Rehearsed { at, failure: failure.clone() });
    if let Some(why) = failure {
        workload.note(DecisionKind::Warning, format!("revision {revision} does not start: {why}"));
    }
}

fn set_phase(workload: &mut Workload<'_>, phase: RehearsalPhase) {
    if let Some(rehearsal) = &mut workload.record.rehearsal {
        rehearsal.phase = phase;
    }
}

/// As after a handover, or an earlier rehearsal. Its crashes would count against this one.
fn is_checkpoint_stopping(workload: &Workload<'_>) -> bool {
    let mut pods = workload.copies.checkpoints.iter().filter_map(|(_, copy)| copy.pod);
    matches!(workload.record.state, State::Standby | State::HandingOver)
        && pods.any(RuntimePod::may_run)
}

fn has_parent(workload: &Workload<'_>) -> bool {
    workload.copies.parent().is_some_and(|parent| parent.copy.health > Health::Failing)
}

/// The revision that a boot would use, or why it cannot be rehearsed now.
fn choose(workload: &Workload<'_>) -> Result<RevisionId, String> {
    let (copies, record) = (workload.copies, &*workload.record);
    let is_alone = record.state == State::Standby && copies.live_parents().count() == 1;
    let parent = copies.parent().filter(|parent| is_alone && copies.is_only(&parent.copy));
    let parent =
        parent.filter(|_| has_parent(workload)).ok_or("no parent serves alone just now")?;
    let revision = Recovery::default().next(workload);
    let revision =
        revision.ok_or_else(|| workload.why_held_back().unwrap_or("no revision can run".into()))?;
    let shape = &parent.copy.shape;
    let obstacle = if workload.can_run_beside(&revision, parent) {
        return Ok(revision);
    } else if shape.host_network {
        let own = workload.why_not_steered(shape);
        let of_revision = || workload.why_not_steered(&workload.stored(&revision)?.shape);
        own.or_else(of_revision).unwrap_or("both would want the same ports of the host".into())
    } else if record.role.has_lease() {
        "it shares no port, so its leader election is not checked".to_owned()
    } else if shape.writes_to_host {
        "it writes to a folder of the host".to_owned()
    } else {
        return Ok(revision);
    };
    Err(format!("it cannot run twice: {obstacle}"))
}
