//! Watches an active checkpoint, and judges its revision by it.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::address;
use super::blame::{self, Cause};
use super::choice::{Recovery, Suspect};
use super::crash_loop::CrashLoops;
use super::deadline::Timer;
use super::health::{Health, PodHealth};
use super::takeover::Takeover;
use super::workload::Workload;
use crate::model::{Failure, RevisionId};

/// A longer wait was for some outside cause, and says nothing of the revision.
const SLOWEST_START: Duration = Duration::from_mins(5);

pub(super) struct Active {
    pub(super) revision: RevisionId,
    /// When this revision entered its present state.
    pub(super) since: Instant,
    pub(super) takeover: Takeover,
    pod: PodWatch,
}

/// Begins again with each new pod.
#[derive(Default)]
struct PodWatch {
    unready: Timer,
    refused_address: Timer,
    /// Another copy may have held its port.
    has_lost_race: bool,
    has_lacked_dependency: bool,
}

pub(super) enum CheckpointNews {
    /// It serves, after a time in which no revision did.
    Recovered,
    NeedsAddress(IpAddr),
    /// It sits out the kubelet's back-off, for a cause that has passed.
    CanStart(&'static str),
    Failed {
        why: String,
        is_way_back: bool,
        /// The next revision should be tried.
        gives_way: bool,
    },
}

impl Active {
    pub(super) fn new(revision: RevisionId, since: Instant) -> Self {
        Self { revision, since, takeover: Takeover::default(), pod: PodWatch::default() }
    }

    pub(super) fn watch_new_pod(&mut self) {
        self.pod = PodWatch::default();
    }

    /// For a time in which nothing was seen.
    pub(super) fn restart(&mut self, now: Instant) {
        (self.since, self.takeover) = (now, Takeover::default());
        self.pod.unready.reset();
    }

    /// A pinned revision is not judged. It is only helped to start.
    pub(super) fn watch_pinned(&mut self, workload: &Workload<'_>) -> Option<CheckpointNews> {
        let is_down = workload.copies.checkpoint_health(&self.revision) == Health::Down;
        (is_down && workload.is_in_place(&self.revision))
            .then(|| self.needs_address(workload, false))?
    }

    pub(super) fn judge(
        &mut self,
        workload: &mut Workload<'_>,
        recovery: &mut Recovery,
        crash_loops: &CrashLoops,
    ) -> Option<CheckpointNews> {
        let (copies, revision) = (workload.copies, &self.revision.clone());
        let (copy, health) = (copies.checkpoint(revision), copies.checkpoint_health(revision));
        if let Some(copy) = copy.filter(|copy| copy.serves()) {
            self.note_slow_start(workload, recovery);
            self.watch_new_pod();
            let period = crash_loops.trial_period(workload, Some(revision));
            return serves(workload, recovery, revision, copy, period);
        }
        let shape = copy.map(|copy| &copy.shape).or(workload.stored(revision).map(|s| &s.shape));
        let time =
            blame::time_to_serve(workload, &shape.cloned().unwrap_or_default(), Some(revision));
        let time = time.saturating_mul(2_u32.saturating_pow(recovery.rounds));
        let timed_out = blame::time_out(workload, &mut self.pod.unready, Some(time));
        if health != Health::Running && !workload.can_run(revision) {
            let why = blame::CANNOT_RUN.to_owned();
            return Some(CheckpointNews::Failed { why, is_way_back: false, gives_way: true });
        }
        if !workload.is_in_place(revision) {
            // The disk will not take its manifest, which says nothing about the revision.
            self.pod.unready.reset();
            return None;
        }
        if let Some(news) = self.needs_address(workload, timed_out.is_some()) {
            return Some(news);
        }
        if let Some(why) = copy.and_then(|copy| blame::fault(workload, copy)) {
            (self.pod.has_lost_race, self.pod.has_lacked_dependency) = (false, false);
            let keeps_failing = recovery.note_fault(revision, &why);
            // After a whole round, each revision gets all its time, so that manifests do not flap.
            let is_hasty = recovery.rounds == 0;
            return Some(self.fails(workload, recovery, why, |is_blamed| {
                timed_out.is_some() || (is_hasty && (is_blamed || keeps_failing))
            }));
        }
        if let Some(why) = copy.and_then(|copy| self.can_start(workload, copy)) {
            return Some(CheckpointNews::CanStart(why));
        }
        Some(self.fails(workload, recovery, timed_out?, |_| true))
    }

    /// Its parent will need as long, and another copy of the checkpointer may lead by then.
    fn note_slow_start(&self, workload: &mut Workload<'_>, recovery: &Recovery) {
        let since = self.pod.unready.since().filter(|_| recovery.rounds > 0);
        if let Some((since, entry)) = since.zip(workload.record.revision_mut(&self.revision)) {
            let took = workload.node.clock.now.instant - since;
            entry.slow_start_seconds = Some(took.min(SLOWEST_START).as_secs());
        }
    }

    /// A checkpoint would otherwise be judged for the time that it spends in back-off.
    fn can_start<'a>(
        &mut self,
        workload: &Workload<'a>,
        copy: &PodHealth<'a>,
    ) -> Option<&'static str> {
        if let Some(cause) = blame::cause(workload, copy) {
            self.pod.has_lost_race = matches!(cause, Cause::LostRace);
        }
        let has_dependency = blame::can_be_judged(workload);
        self.pod.has_lacked_dependency |= !has_dependency;
        let is_in_back_off = copy.containers().any(|c| c.exit().is_some() && c.attempt > 0);
        if !is_in_back_off || workload.copies.a_pod_is_alive() {
            None
        } else if self.pod.has_lost_race {
            Some("its port is free")
        } else {
            let is_apiserver = workload.record.role.is_apiserver();
            let why = if is_apiserver { "etcd answers" } else { "the API answers" };
            (self.pod.has_lacked_dependency && has_dependency).then_some(why)
        }
    }

    fn needs_address(
        &mut self,
        workload: &Workload<'_>,
        has_timed_out: bool,
    ) -> Option<CheckpointNews> {
        address::to_supply(workload, &self.revision, &mut self.pod.refused_address, has_timed_out)
            .map(CheckpointNews::NeedsAddress)
    }

    /// `gives_way` is told whether the revision is blamed.
    fn fails(
        &mut self,
        workload: &mut Workload<'_>,
        recovery: &mut Recovery,
        why: String,
        gives_way: impl FnOnce(bool) -> bool,
    ) -> CheckpointNews {
        let revision = &self.revision;
        let is_last = recovery.other_than(workload, Some(revision)).is_none();
        let is_way_back = workload.record.is_good(revision) || is_last;
        if is_way_back {
            recovery.suspect = Suspect::Dependency;
            blame::withdraw_rejections(workload, &why);
        }
        let is_blamed = recovery.suspect == Suspect::Revision;
        if is_blamed {
            blame::fail(workload, revision, Failure::unconfirmed(&why));
        }
        let gives_way = gives_way(is_blamed);
        if gives_way {
            recovery.end_turn(workload, revision);
            self.pod.unready.reset();
        }
        CheckpointNews::Failed { why, is_way_back, gives_way }
    }
}

fn serves(
    workload: &mut Workload<'_>,
    recovery: &mut Recovery,
    revision: &RevisionId,
    copy: &PodHealth<'_>,
    trial_period: Duration,
) -> Option<CheckpointNews> {
    // The probe may have been answered by a parent that took the port first.
    if copy.can_be_answered_for() && workload.copies.live_parents().any(|p| p.copy.runs()) {
        return None;
    }
    let has_recovered = recovery.suspect == Suspect::Dependency;
    let has_lasted = copy.has_run_for(trial_period, workload.node.clock);
    for (at_fault, why) in recovery.note_serving(revision, has_lasted) {
        let mut newer = workload.record.revisions.iter().rev().take_while(|it| it.id != *revision);
        if newer.any(|entry| entry.id == at_fault) {
            blame::fail(workload, &at_fault, Failure::unconfirmed(&why));
        }
    }
    blame::confirm_all(workload);
    has_recovered.then_some(CheckpointNews::Recovered)
}
