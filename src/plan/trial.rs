//! Proves a revision: a pod that started with it must serve alone for the trial period.

use std::collections::BTreeMap;

use super::blame;
use super::copies::ParentCopy;
use super::deadline::{Deadline, Poll, Timer};
use super::health::{PodHealth, Run};
use super::workload::Workload;
use crate::model::{DecisionKind, RevisionId};

#[derive(Default)]
pub(super) struct Trials(BTreeMap<Run, Trial>);

#[derive(Default)]
struct Trial {
    serving: Timer,
    has_passed: bool,
}

impl Trials {
    /// Of the parents that need one, and of the active checkpoint.
    pub(super) fn run(&mut self, workload: &mut Workload<'_>) {
        let copies = workload.copies;
        for parent in copies.live_parents() {
            self.try_parent(workload, parent, copies.serves_alone(&parent.copy));
        }
        if let Some(revision) = workload.record.state.active().cloned()
            && let Some(copy) = copies.checkpoint(&revision)
        {
            self.try_pod(workload, copy, Some(&revision), copies.serves_alone(copy));
        }
    }

    pub(super) fn is_on_trial(&self, workload: &Workload<'_>, parent: &ParentCopy<'_>) -> bool {
        let is_unproven = |id| workload.record.revision(id).is_some_and(|entry| !entry.is_good());
        let trial = parent.copy.run.as_ref().and_then(|run| self.0.get(run));
        // A pod that may have started with older Secrets cannot prove its revision. It is watched
        // for one trial period all the same.
        let has_had_trial = parent.started_with().is_none() && trial.is_some_and(|t| t.has_passed);
        parent.revision().is_some_and(is_unproven) && !has_had_trial
    }

    pub(super) fn try_parent(
        &mut self,
        workload: &mut Workload<'_>,
        parent: &ParentCopy<'_>,
        serves: bool,
    ) {
        if !self.is_on_trial(workload, parent) {
            return;
        }
        self.try_pod(workload, &parent.copy, parent.started_with(), serves);
        if let Some(revision) = parent.revision().filter(|_| !self.is_on_trial(workload, parent)) {
            blame::withdraw(workload, revision, "its parent serves");
        }
    }

    fn try_pod(
        &mut self,
        workload: &mut Workload<'_>,
        copy: &PodHealth<'_>,
        revision: Option<&RevisionId>,
        serves: bool,
    ) {
        let Some(run) = &copy.run else { return };
        let (clock, period) = (workload.node.clock, workload.node.settings.trial_period);
        self.0.retain(|run, _| workload.copies.all().any(|copy| copy.run.as_ref() == Some(run)));
        let trial = self.0.entry(run.clone()).or_default();
        // With no API a controller only idles, which shows nothing.
        trial.serving.run_while(serves && blame::can_be_judged(workload), clock.now);
        if !clock.has_passed(Deadline::Trial, trial.serving.since(), period) {
            return clock.poll(Poll::Change);
        }
        trial.has_passed = true;
        let entry = revision.and_then(|revision| workload.record.revision_mut(revision));
        if let Some(entry) = entry.filter(|entry| !entry.is_good()) {
            (entry.proven, entry.failure) = (true, None);
            let why = format!("revision {} has served for {period:?}", entry.id);
            workload.note(DecisionKind::Proven, why);
        }
    }

    /// For a time in which nothing was seen.
    pub(super) fn restart(&mut self) {
        self.0.values_mut().for_each(|trial| trial.serving.reset());
    }
}
