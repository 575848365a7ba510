//! Watches an active checkpoint, and judges its revision by it.

use std::net::IpAddr;
use std::time::Instant;

use super::address;
use super::blame::{self, Crash};
use super::choice::{Recovery, Suspect};
use super::deadline::Timer;
use super::health::{Health, PodHealth};
use super::workload::Workload;
use crate::model::{Failure, RevisionId};

pub(super) struct Active {
    pub(super) revision: RevisionId,
    /// When this revision entered its present state.
    pub(super) since: Instant,
    pod: PodWatch,
}

/// Begins again with each new pod.
#[derive(Default)]
struct PodWatch {
    unready: Timer,
    refused_address: Timer,
    /// It is in back-off, and another copy may have held its port.
    has_lost_race: bool,
}

pub(super) enum CheckpointNews {
    /// It serves, after a time in which no revision did.
    Recovered,
    NeedsAddress(IpAddr),
    /// It has spent its quick tries on a port that is free now.
    PortIsFree,
    Failed {
        why: String,
        is_way_back: bool,
        /// The next revision should be tried.
        gives_way: bool,
    },
}

impl Active {
    pub(super) fn new(revision: RevisionId, since: Instant) -> Self {
        Self { revision, since, pod: PodWatch::default() }
    }

    pub(super) fn watch_new_pod(&mut self) {
        self.pod = PodWatch::default();
    }

    /// For a time in which nothing was seen.
    pub(super) fn restart(&mut self, now: Instant) {
        self.since = now;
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
    ) -> Option<CheckpointNews> {
        let (copies, revision) = (workload.copies, &self.revision.clone());
        let (copy, health) = (copies.checkpoint(revision), copies.checkpoint_health(revision));
        let timed_out = blame::time_out(workload, &mut self.pod.unready, health != Health::Serving);
        if let Some(copy) = copy.filter(|copy| copy.serves()) {
            self.pod.has_lost_race = false;
            return serves(workload, recovery, revision, copy);
        }
        if health != Health::Running && !workload.can_run(revision) {
            let why = "its files are damaged or its image is gone".to_owned();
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
        let crash = copy.and_then(|copy| blame::crash(workload, copy));
        if let Some((container, _)) = copy.and_then(|copy| copy.crashed) {
            self.pod.has_lost_race =
                matches!(crash, Some(Crash::LostRace)) && container.attempt > 0;
        }
        // It would otherwise sit out the kubelet's back-off, and be judged for that.
        if self.pod.has_lost_race && copy.is_some() && !copies.a_pod_is_alive() {
            return Some(CheckpointNews::PortIsFree);
        }
        let has_timed_out = timed_out.is_some();
        let why = if let Some(Crash::Own(why)) = crash { why } else { timed_out? };
        Some(self.fails(workload, recovery, why, has_timed_out))
    }

    fn needs_address(
        &mut self,
        workload: &Workload<'_>,
        has_timed_out: bool,
    ) -> Option<CheckpointNews> {
        address::to_supply(workload, &self.revision, &mut self.pod.refused_address, has_timed_out)
            .map(CheckpointNews::NeedsAddress)
    }

    fn fails(
        &mut self,
        workload: &mut Workload<'_>,
        recovery: &mut Recovery,
        why: String,
        has_timed_out: bool,
    ) -> CheckpointNews {
        let revision = &self.revision;
        let best = workload.record.ways_back().find(|id| workload.can_run(id));
        let is_way_back = workload.record.is_good(revision) || best.is_none_or(|id| id == revision);
        if is_way_back {
            recovery.suspect = Suspect::Dependency;
            blame::withdraw_unconfirmed(workload, &format!("revision {revision} does no better"));
        } else if recovery.suspect == Suspect::Revision {
            blame::fail(workload, revision, Failure::unconfirmed(&why));
        }
        // While a dependency is suspected, each revision gets the whole timeout to outlast it.
        let gives_way = has_timed_out || recovery.suspect == Suspect::Revision;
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
) -> Option<CheckpointNews> {
    // The probe may have been answered by a parent that took the port first.
    if copy.can_be_answered_for() && workload.copies.live_parents().any(|p| p.copy.runs()) {
        return None;
    }
    match recovery.note_serving(revision) {
        Suspect::Revision => {
            blame::confirm_all(workload);
            None
        }
        Suspect::Dependency => {
            blame::withdraw_unconfirmed(workload, "nothing served at the time");
            Some(CheckpointNews::Recovered)
        }
    }
}
