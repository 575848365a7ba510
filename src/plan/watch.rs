//! Runs the present state's timers and records verdicts on revisions. It changes no state.

use super::active::CheckpointNews;
use super::copies::ParentCopy;
use super::deadline::{Poll, Timer};
use super::memory::Memory;
use super::port::ParentNews;
use super::rehearsal::RehearsalNews;
use super::state::TimedState;
use super::trial::Trials;
use super::workload::Workload;
use super::works::Works;
use super::{blame, departure, experiment, rehearsal, relief, takeover};
use crate::model::{Failure, ParentPhase, Reach};

/// What this look has shown that the next would not show again.
#[derive(Default)]
pub(super) struct News {
    pub(super) parent: Option<ParentNews>,
    pub(super) checkpoint: Option<CheckpointNews>,
    pub(super) rehearsal: Option<RehearsalNews>,
    /// A fresh list, after the grace period, still has no parent.
    pub(super) is_confirmed_gone: bool,
}

pub(super) fn watch(workload: &mut Workload<'_>, memory: &mut Memory) -> News {
    let (copies, clock) = (workload.copies, workload.node.clock);
    let rehearsal = memory.rehearsal.watch(workload, memory.state.active_mut().as_deref());
    // A rehearsal neither proves nor blames.
    if rehearsal.is_some() || workload.record.is_rehearsing() {
        clock.poll(Poll::Change);
        return News { rehearsal, ..News::default() };
    }
    let works = memory.experiment.job.works;
    memory.trials.run(workload, works);
    memory.experiment.watch(workload);
    let replaces_no_pod = memory.replacement.check(workload, &memory.trials, works);
    let Memory { state, trials, recovery, race, experiment, .. } = memory;
    let mut news = News::default();
    let is_quiet = matches!(state, TimedState::Standby { .. } | TimedState::Reserve);
    match state {
        TimedState::Standby { vacant, unready } => {
            let running = copies.running_parent();
            let is_vacant = running.is_none() || relief::of(workload, recovery).is_some();
            vacant.run_while(is_vacant && !workload.record.revisions.is_empty(), clock.now);
            if vacant.since().is_some() {
                clock.poll(Poll::Change);
            }
            news.parent = judge_in_standby(workload, trials, unready);
            if running.is_some_and(|p| p.known.phase == ParentPhase::Live && p.copy.serves()) {
                memory.end_recovery();
                workload.record.failed_experiments = 0;
            }
        }
        TimedState::StandingIn(active) => {
            news.checkpoint = active.judge(workload, recovery, &trials.crash_loops);
            active.takeover.watch(workload);
            let beside = takeover::parent(workload);
            let running = beside.filter(|parent| parent.copy.runs());
            let timed_out = time_out(workload, &mut active.takeover.unready, running);
            news.parent =
                timed_out.map(ParentNews::TimedOut).or(race.watch(workload, recovery.suspect));
            if beside.is_none() {
                race.await_start(workload);
            }
        }
        TimedState::HandingOver { unready, .. } => {
            let timed_out = time_out(workload, unready, copies.parent());
            news.parent =
                timed_out.map(ParentNews::TimedOut).or(race.watch(workload, recovery.suspect));
        }
        TimedState::FellBack { active, .. } => {
            news.checkpoint = active.judge(workload, recovery, &trials.crash_loops);
        }
        TimedState::Retiring { stopped } => {
            let is_missed =
                experiment::is_under_way(workload) && experiment.job.works != Works::Elsewhere;
            stopped.run_while(workload.is_stopped() && !is_missed, clock.now);
            news.is_confirmed_gone = departure::is_confirmed(workload, *stopped);
        }
        TimedState::Pinned(_) | TimedState::Reserve => {}
    }
    match replaces_no_pod {
        Some(why) if workload.record.state.active().is_some() => {
            news.checkpoint =
                Some(CheckpointNews::Failed { why, is_way_back: false, gives_way: true });
        }
        Some(why) => news.parent = Some(ParentNews::Failed(why)),
        None => {}
    }
    if !is_quiet {
        clock.poll(Poll::Change);
    }
    news
}

/// Only a parent on trial is judged, or one that took the API away before it could be saved. The
/// rest is left to the kubelet.
fn judge_in_standby(
    workload: &mut Workload<'_>,
    trials: &Trials,
    unready: &mut Timer,
) -> Option<ParentNews> {
    if let Some((old, new)) = workload.copies.surge() {
        judge_in_surge(workload, (old, new), trials, unready);
        return None;
    }
    let is_away = workload.node.observed.api == Reach::Away;
    let judged = workload.copies.parent().filter(|parent| {
        trials.is_on_trial(workload, parent) || (is_away && parent.revision().is_none())
    });
    let timed_out = time_out(workload, unready, judged);
    let copy = &judged?.copy;
    let timed_out = timed_out.filter(|_| copy.runs()).map(ParentNews::TimedOut);
    blame::fault(workload, copy).map(ParentNews::Failed).or(timed_out)
}

/// The old pod carries on, so no checkpoint is needed, however long a pull or a back-off takes.
fn judge_in_surge<'a>(
    workload: &mut Workload<'a>,
    (old, new): (&ParentCopy<'a>, &ParentCopy<'a>),
    trials: &Trials,
    unready: &mut Timer,
) {
    // Only steering shows which of the two is at fault.
    let revision = new.revision().filter(|_| old.copy.share.is_some());
    let timed_out =
        time_out(workload, unready, revision.and(Some(new)).filter(|it| it.copy.runs()));
    let Some(revision) = revision else { return };
    let fault = blame::fault(workload, &new.copy).or(timed_out);
    if trials.is_on_trial(workload, new) && old.revision() != Some(revision) {
        if let Some(why) = fault {
            blame::fail(workload, revision, Failure { why, confirmed: old.copy.serves() });
        }
    } else if fault.is_some() || workload.copies.serves_alone(&new.copy) {
        rehearsal::note_start(workload, revision, &new.known.name, fault);
    }
}

fn time_out(
    workload: &Workload<'_>,
    unready: &mut Timer,
    parent: Option<&ParentCopy<'_>>,
) -> Option<String> {
    let awaited = parent.filter(|parent| !parent.copy.serves());
    let time = awaited.map(|p| blame::time_to_serve(workload, &p.copy.shape, p.revision()));
    blame::time_out(workload, unready, time)
}
