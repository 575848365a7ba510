//! Verdicts on revisions: proving one, failing one, and taking a failure back.

use std::time::Duration;

use super::cast::{Copy, Health, ParentCopy};
use super::memory::held_for;
use super::turn::Turn;
use super::{Container, DecisionKind, Exit, Failure, Pace};
use crate::model::RevisionId;

/// What a crash says about a revision.
pub(super) enum Crash {
    /// Nothing else explains it.
    Own(String),
    /// A second copy may have held its port.
    LostRace,
    /// It may have failed for want of the API.
    Excused,
}

impl<'a> Turn<'a> {
    pub(super) fn run_trials(&mut self) {
        let cast = self.cast;
        for parent in
            cast.live_parents().filter(|parent| self.is_on_trial(parent)).collect::<Vec<_>>()
        {
            self.probe(&parent.copy);
            self.try_parent(parent, cast.serves_alone(&parent.copy));
        }
        if let Some(revision) = self.record.state.active().cloned()
            && let Some(copy) = cast.checkpoint(&revision)
        {
            self.run_trial(copy, Some(&revision), cast.serves_alone(copy));
        }
    }

    /// Whether its present run has yet to show that it works.
    pub(super) fn is_on_trial(&self, parent: &ParentCopy<'_>) -> bool {
        let passed = self.memory.runs.get(&parent.uid).is_some_and(|run| run.passed);
        let unproven = |id: &RevisionId| self.record.revision(id).is_some_and(|s| !s.is_good());
        match parent.started_with() {
            Some(revision) => unproven(revision),
            None => !passed && parent.revision().is_some_and(unproven),
        }
    }

    pub(super) fn try_parent(&mut self, parent: &ParentCopy<'a>, serves: bool) {
        self.run_trial(&parent.copy, parent.started_with(), serves);
        // A run that we are not sure of proves nothing, but it does answer a charge.
        if let Some(revision) = parent.revision().filter(|_| !self.is_on_trial(parent)) {
            self.absolve(revision, "its parent serves");
        }
    }

    fn run_trial(&mut self, copy: &Copy<'_>, revision: Option<&RevisionId>, serves: bool) {
        // With no API a controller only idles, which shows nothing.
        let serves = serves && self.judged_for().is_some();
        let Some(run) = copy.pod.and_then(|pod| self.memory.runs.get_mut(&pod.uid)) else { return };
        let served_for = held_for(&mut run.alone_since, serves, self.now);
        let trial_period = self.node.settings.trial_period;
        if !serves || served_for < trial_period {
            return self.hurry(Pace::Watchful);
        }
        run.passed = true;
        let entry = revision.and_then(|revision| self.record.revision_mut(revision));
        if let Some(entry) = entry.filter(|entry| !entry.is_good()) {
            (entry.proven, entry.failure) = (true, None);
            let why = format!("revision {} has served for {trial_period:?}", entry.id);
            self.note(DecisionKind::Proven, why);
        }
    }

    /// For how long this workload has had what it needs from the API. While the API is away, only
    /// the apiserver is judged.
    pub(super) fn judged_for(&self) -> Option<Duration> {
        if self.record.role.is_apiserver() {
            return Some(Duration::MAX);
        }
        Some(self.now.instant - self.node.api_answers_since?)
    }

    pub(super) fn crash(&self, copy: &Copy<'a>) -> Option<Crash> {
        let (container, exit) = copy.crashed?;
        if self.cast.overlapped(copy, container, exit) {
            return Some(Crash::LostRace);
        }
        Some(self.crash_alone(container, exit))
    }

    pub(super) fn crash_alone(&self, container: &Container, exit: Exit) -> Crash {
        let age = self.now.wall.duration_since(container.created).unsigned_abs();
        if self.judged_for().is_none_or(|judged| judged < age) {
            return Crash::Excused;
        }
        Crash::Own(describe(container, exit))
    }

    /// Whether a copy has gone the whole handover timeout without serving, while it could be judged.
    pub(super) fn timed_out(&mut self, health: Health) -> Option<String> {
        let timeout = self.node.settings.handover_timeout;
        let waited = self.wait_while(health != Health::Serving && self.judged_for().is_some());
        (waited >= timeout).then(|| format!("it did not serve within {timeout:?}"))
    }

    pub(super) fn fail(&mut self, revision: &RevisionId, why: &str, confirmed: bool) {
        let Some(entry) = self.record.revision_mut(revision) else { return };
        if entry.failure.is_none() {
            entry.failure = Some(Failure { why: why.to_owned(), confirmed });
            self.note(DecisionKind::Failed, format!("revision {revision} failed: {why}"));
        }
    }

    /// Another revision serves, so those that failed before it were at fault.
    pub(super) fn confirm_verdicts(&mut self) {
        let failures = self.record.revisions.iter_mut().filter_map(|s| s.failure.as_mut());
        failures.for_each(|failure| failure.confirmed = true);
    }

    pub(super) fn withdraw_verdicts(&mut self, why: &str) {
        let doubtful = self.record.revisions.iter().filter_map(|entry| {
            entry.failure.as_ref().filter(|f| !f.confirmed).map(|_| entry.id.clone())
        });
        for revision in doubtful.collect::<Vec<_>>() {
            self.absolve(&revision, why);
        }
    }

    pub(super) fn absolve(&mut self, revision: &RevisionId, why: &str) {
        if self.record.revision_mut(revision).and_then(|s| s.failure.take()).is_some() {
            let why = format!("revision {revision} is no longer blamed: {why}");
            self.note(DecisionKind::VerdictWithdrawn, why);
        }
    }
}

fn describe(container: &Container, exit: Exit) -> String {
    if exit.out_of_memory {
        return format!("container {} ran out of memory", container.name);
    }
    format!("container {} exited with code {}", container.name, exit.code)
}
