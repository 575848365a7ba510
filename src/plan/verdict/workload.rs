//! The clauses for each workload that a boot depends on.

use std::collections::BTreeSet;

use super::facts::{Clause, Daemon, Facts, require};
use super::images;
use crate::model::{
    Parent, ParentPhase, Problem, Reason, Record, RevisionId, ServedBy, State, WorkloadId,
};

struct Subject<'a> {
    facts: &'a Facts<'a>,
    id: &'a WorkloadId,
    record: &'a Record,
    /// The newest that is live, and asks for a checkpoint.
    parent: Option<&'a Parent>,
    /// It is essential, and no static pod does its job.
    is_needed: bool,
}

pub(super) fn problems(
    facts: &Facts<'_>,
    id: &WorkloadId,
    record: &Record,
) -> impl Iterator<Item = Problem> + use<> {
    let parents = record.parents.values().filter(|p| p.phase == ParentPhase::Live && !p.opted_out);
    let parent = parents.max_by_key(|parent| (parent.created, &parent.name));
    let is_needed = record.role.is_essential() && !facts.has_static_pod(record.role);
    let subject = Subject { facts, id, record, parent, is_needed };

    let mut clauses = vec![subject.is_saved()];
    clauses.extend(subject.at_boot().into_iter().map(|revision| subject.can_run(revision)));
    clauses.push(subject.can_use_its_images());
    if is_needed {
        clauses.extend([
            subject.is_proven(),
            subject.has_lasting_credential(),
            subject.has_not_failed_rehearsal(),
        ]);
    }
    clauses.push(subject.has_no_outage().and(subject.is_settled()).and(subject.serves()));
    clauses.into_iter().filter_map(Result::err)
}

impl Subject<'_> {
    fn is_saved(&self) -> Clause {
        let Some(parent) = self.parent.filter(|parent| parent.revision.is_none()) else {
            return Ok(());
        };
        let why = parent.fault.as_ref().map_or("Wait a moment.", |fault| &fault.message);
        Err(Reason::NotSaved.because(format!("Pod {} has no revision. {why}", parent.name)))
    }

    /// Only a workload that is needed must have its way back too.
    fn at_boot(&self) -> BTreeSet<&RevisionId> {
        let saved = self.parent.and_then(|parent| parent.revision.as_ref());
        let others = self.record.revisions_at_boot().into_iter().filter(|_| self.is_needed);
        others.chain(saved).chain(self.record.state.active()).collect()
    }

    fn can_run(&self, revision: &RevisionId) -> Clause {
        let Facts { disk, images, runtime, .. } = self.facts;
        let Some(stored) = disk.stored(self.id, revision).filter(|stored| stored.whole) else {
            return Err(Reason::RevisionDamaged.because(format!(
                "Revision {revision} is damaged. Check the disk; it is saved again if a parent \
                 still uses it."
            )));
        };
        require(disk.has_launcher || !stored.needs_launcher, || {
            Reason::RevisionDamaged.because(format!(
                "Revision {revision} needs the store's copy of the checkpointer, which is missing. \
                 The daemon writes it again, unless it is dynamically linked or the disk fails: \
                 see its log."
            ))
        })?;
        // The runtime's silence has a reason of its own.
        let is_missing =
            |image: &&str| runtime.is_ok() && images.present.get(*image) != Some(&true);
        if let Some(image) = stored.shape.images().find(is_missing) {
            return Err(Reason::ImageMissing.because(format!(
                "Revision {revision} needs the image {image}, which the runtime does not report. \
                 Pull or import it, or undo the rollout."
            )));
        }
        images::local_only(&stored.shape, images).map_or(Ok(()), Err)
    }

    fn can_use_its_images(&self) -> Clause {
        let needs_secret = |id| self.record.revision(id).is_some_and(|it| it.needs_pull_secret);
        let is_allowed = self.facts.disk.kubelet.shares_pulled_images;
        require(
            is_allowed || !self.at_boot().into_iter().any(needs_secret),
            images::pull_secret_needed,
        )
    }

    fn is_proven(&self) -> Clause {
        require(self.record.last_known_good().is_some(), || {
            Reason::NotProven.because(
                "No revision is proven. Wait for the trial period. If the parent's Secret or \
                 ConfigMap has changed since it started, delete the pod: only a new one can prove it.",
            )
        })
    }

    fn has_not_failed_rehearsal(&self) -> Clause {
        let first = self.record.first_choice();
        let failure = first.and_then(|it| Some((&it.id, it.rehearsed.as_ref()?.failure.as_ref()?)));
        let Some((revision, why)) = failure else { return Ok(()) };
        Err(Reason::RehearsalFailed.because(format!(
            "Revision {revision}, which a boot would use, failed its last rehearsal: {why}. Mend \
             that, and run `pod-checkpointer rehearse {}` unless a new pod is waiting to start.",
            self.id
        )))
    }

    /// A rollout that brings a lasting credential counts once it is proven.
    fn has_lasting_credential(&self) -> Clause {
        let credentials = self.facts.credentials;
        let key = |revision: &RevisionId| (self.id.clone(), revision.clone());
        let is_read =
            self.record.revisions_at_boot().into_iter().all(|r| credentials.read.contains(&key(r)));
        require(is_read, || {
            Reason::CredentialsUnread
                .because("Its certificates have not been read yet. Wait a moment.")
        })?;
        let way_back =
            self.record.last_known_good().or(self.parent.and_then(|p| p.revision.as_ref()));
        require(way_back.is_none_or(|revision| !credentials.bound.contains(&key(revision))), || {
            Reason::TokenBound.because(
                "Its only credential is a token that dies with its pod. Give it a kubeconfig or a \
                 service-account-token Secret, or, if it never calls the API, set \
                 automountServiceAccountToken to false.",
            )
        })
    }

    fn has_no_outage(&self) -> Clause {
        let error = self.record.status.error.as_ref();
        error
            .filter(|error| self.is_needed && error.is(Reason::NotServing))
            .cloned()
            .map_or(Ok(()), Err)
    }

    /// Once a parent is held up, the checkpoint stands in until someone acts.
    fn is_settled(&self) -> Clause {
        let (record, is_due) = (self.record, !self.record.status.held_up);
        // With no API nothing is under way, and that has a reason of its own.
        let has_no_api = matches!(self.facts.daemon, Daemon::Answers(it) if !it.has_pod_list);
        let stands_in = matches!(record.state, State::StandingIn { .. })
            && !record.own
            && !record.is_rehearsing();
        require(
            record.state != State::HandingOver && !(stands_in && is_due && !has_no_api),
            || {
                Reason::HandoverUnderWay
                    .because("The parent is taking over from its checkpoint. Wait for it.")
            },
        )?;

        let is_unjudged =
            |id| record.revision(id).is_some_and(|it| !it.proven && it.failure.is_none());
        let awaits_check = |id| {
            let needs_check = record.revision(id).is_some_and(|it| it.needs_replacement_check);
            is_unjudged(id) && needs_check && !record.status.stands_by
        };
        let is_changing = match self.parent.map(|parent| &parent.run) {
            None => is_due && record.parents.values().all(|p| p.phase != ParentPhase::Live),
            Some(None) => is_due,
            Some(Some(run)) => match &run.started_with {
                Some(revision) => is_unjudged(revision),
                // Such a pod proves nothing, but it may still be found to replace no pod.
                None => self.parent.and_then(|it| it.revision.as_ref()).is_some_and(awaits_check),
            },
        };
        let is_changing = is_changing || record.replacement_check.is_some();
        let is_changing = match &record.state {
            _ if record.own => is_changing,
            State::Standby => self.is_needed && is_changing,
            State::StandingIn { revision } | State::FellBack { revision, .. } => {
                self.is_needed && !record.is_rehearsing() && !record.is_good(revision)
            }
            _ => false,
        };
        require(!(is_changing && record.last_known_good().is_some()), || {
            Reason::RolloutUnderWay
                .because("Its pod is being replaced, or the new one is on trial. Wait for it.")
        })
    }

    fn serves(&self) -> Clause {
        let status = &self.record.status;
        require(!self.is_needed || status.served_by != ServedBy::None, || {
            let crash = status.crash.as_ref().map(|crash| format!(": {crash}")).unwrap_or_default();
            Reason::NotServing
                .because(format!("Neither its parent nor its checkpoint serves{crash}."))
        })
    }
}
