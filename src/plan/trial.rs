//! Proves a revision: a pod that started with it must serve alone for the trial period, and its
//! component must work.

use std::collections::BTreeMap;
use std::time::Duration;

use super::blame;
use super::copies::ParentCopy;
use super::crash_loop::CrashLoops;
use super::deadline::{Deadline, Poll, Timer};
use super::health::{PodHealth, Run};
use super::workload::Workload;
use super::works::Works;
use crate::model::{DecisionKind, RevisionId, RevisionRecord};

#[derive(Default)]
pub(super) struct Trials {
    runs: BTreeMap<Run, Trial>,
    pub(super) crash_loops: CrashLoops,
}

#[derive(Default)]
struct Trial {
    serving: Timer,
    has_passed: bool,
    /// Its check for a replacement has begun.
    is_checked: bool,
}

impl Trials {
    /// Of the parents that need one, and of the active checkpoint.
    pub(super) fn run(&mut self, workload: &mut Workload<'_>, works: Works) {
        let copies = workload.copies;
        self.crash_loops.watch(workload);
        for parent in copies.live_parents() {
            self.try_parent(workload, parent, copies.serves_alone(&parent.copy), works);
        }
        if let Some(revision) = workload.record.state.active().cloned()
            && let Some(copy) = copies.checkpoint(&revision)
        {
            self.try_pod(workload, copy, Some(&revision), copies.serves_alone(copy), works);
        }
    }

    pub(super) fn is_on_trial(&self, workload: &Workload<'_>, parent: &ParentCopy<'_>) -> bool {
        let is_unproven = |id| workload.record.revision(id).is_some_and(|entry| !entry.is_good());
        // A pod that may have started with older Secrets cannot prove its revision. It is watched
        // for one trial period all the same.
        let has_had_trial = parent.started_with().is_none() && self.has_passed(&parent.copy);
        parent.revision().is_some_and(is_unproven) && !has_had_trial
    }

    pub(super) fn has_passed(&self, copy: &PodHealth<'_>) -> bool {
        copy.run.as_ref().and_then(|run| self.runs.get(run)).is_some_and(|trial| trial.has_passed)
    }

    pub(super) fn try_parent(
        &mut self,
        workload: &mut Workload<'_>,
        parent: &ParentCopy<'_>,
        serves: bool,
        works: Works,
    ) {
        if !self.is_on_trial(workload, parent) {
            return;
        }
        // Standing by in its retry does not clear a revision that has replaced no pod.
        let entry = parent.revision().and_then(|revision| workload.record.revision(revision));
        let must_replace =
            parent.known.retried && entry.is_some_and(RevisionRecord::replaces_no_pod);
        let works = if must_replace { Works::Unknown } else { works };
        self.try_pod(workload, &parent.copy, parent.started_with(), serves, works);
        // Its proof may yet wait for a check, which a surge can pass only once it has ended.
        let has_passed =
            (serves && self.has_passed(&parent.copy)) || !self.is_on_trial(workload, parent);
        if let Some(revision) = parent.revision().filter(|_| has_passed) {
            blame::withdraw_for_serving(workload, revision);
        }
    }

    fn try_pod(
        &mut self,
        workload: &mut Workload<'_>,
        copy: &PodHealth<'_>,
        revision: Option<&RevisionId>,
        serves: bool,
        works: Works,
    ) {
        let Some(run) = &copy.run else { return };
        let (clock, period) =
            (workload.node.clock, self.crash_loops.trial_period(workload, revision));
        self.runs.retain(|run, _| workload.copies.all().any(|copy| copy.run.as_ref() == Some(run)));
        let trial = self.runs.entry(run.clone()).or_default();
        // With no API a controller only idles, which shows nothing.
        trial.serving.run_while(serves && blame::can_be_judged(workload), clock.now);
        // An earlier leader began the check only after the trial.
        let check = workload.record.replacement_check.as_ref();
        trial.is_checked |= check.is_some_and(|it| Some(&it.container) == copy.main_container());
        let (serving, is_proven) =
            (trial.serving.since(), revision.is_some_and(|it| workload.record.is_good(it)));
        let period_left = if trial.is_checked { Duration::ZERO } else { period };
        if !clock.has_passed(Deadline::Trial, serving, period_left) {
            workload.output.has_trial |= serving.is_some() && !is_proven;
            return clock.poll(Poll::Change);
        }
        trial.has_passed = true;
        // A standby can replace no pod. It is checked when it gets the Lease.
        let has_worked =
            |entry: &RevisionRecord| !entry.needs_replacement_check || works == Works::Elsewhere;
        let entry = revision.and_then(|revision| workload.record.revision_mut(revision));
        if let Some(entry) = entry.filter(|entry| !entry.is_good() && has_worked(entry)) {
            (entry.proven, entry.failure) = (true, None);
            let why = format!("revision {} has served for {period:.0?}", entry.id);
            workload.note(DecisionKind::Proven, why);
        }
    }

    /// For a time in which nothing was seen.
    pub(super) fn restart(&mut self) {
        self.runs.values_mut().for_each(|trial| trial.serving.reset());
    }
}
