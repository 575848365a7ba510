//! A workload's structured status. Errors are worked out afresh, so one that passes reveals the next.

use k8s_openapi::jiff::Timestamp;

use super::cast::Health;
use super::standby::ORDINARY_START;
use super::turn::Turn;
use super::{HoldUp, ParentPhase, Pause, Problem, Reason, ServedBy, State};
use crate::model::RevisionId;

impl Turn<'_> {
    pub(super) fn report(&mut self) {
        let now = Timestamp::from_second(self.now.wall.as_second()).unwrap_or(self.now.wall);
        let assigned = self.record.assigned().map(|entry| entry.id.clone());
        let last_known_good = self.record.last_known_good().cloned();
        let serving = self.serving();
        // An erasure is tried once a grace period, and its fault must show in between.
        let is_leaving = self.record.state == State::Retiring || self.memory.uninstalling;
        let earlier = self.memory.fault.take().filter(|_| is_leaving);
        self.memory.fault = self.observed.faults.get(self.id).cloned().or(earlier);
        let fault = self.passing_fault(serving.1.as_ref());
        let error = fault.or_else(|| self.order()).or_else(|| self.lost_node());
        let error = error.or_else(|| self.lasting_error());

        let status = &mut self.record.status;
        let since = &mut status.since;
        update(&mut status.assigned, assigned, &mut since.assigned, now);
        update(&mut status.last_known_good, last_known_good, &mut since.last_known_good, now);
        // With no runtime, what was last seen stands.
        if self.observed.runtime.is_some() {
            update(&mut status.served_by, serving.0, &mut since.served_by, now);
            update(&mut status.active, serving.1, &mut since.active, now);
            update(&mut status.error, error, &mut since.error, now);
        }
    }

    fn serving(&self) -> (ServedBy, Option<RevisionId>) {
        // A copy that is not probed, or not yet, is taken to be what it was.
        let was = self.record.status.served_by;
        let trusts_parent = self.record.state == State::Standby || self.record.own;
        let serves = |health, by| health == Health::Serving || (health == Health::Running && by);

        let parent = self.cast.running_parent();
        let parent = parent.filter(|parent| {
            let unprobed = trusts_parent && (self.record.own || !self.is_on_trial(parent));
            serves(parent.copy.health, unprobed || was == ServedBy::Parent)
        });
        let checkpoint = self.record.state.active().filter(|revision| {
            serves(self.checkpoint_health(revision), self.record.own || was == ServedBy::Checkpoint)
        });
        match (parent, checkpoint) {
            (Some(parent), _) if checkpoint.is_none() || self.record.own => {
                (ServedBy::Parent, parent.revision().cloned())
            }
            (_, Some(revision)) => (ServedBy::Checkpoint, Some(revision.clone())),
            _ => (ServedBy::None, None),
        }
    }

    fn passing_fault(&self, serving: Option<&RevisionId>) -> Option<Problem> {
        let asking = self.record.asking_parents().map(|(_, parent)| parent);
        let unsaved = asking.max_by_key(|parent| parent.created).and_then(|p| p.fault.as_ref());
        if let Some(fault) = self.memory.fault.as_ref().or(unsaved) {
            return Some(fault.clone());
        }
        let newest = self.record.assigned().map(|entry| &entry.id);
        // An older revision that was never proven is no loss while the newest serves.
        let matters = |id: &&RevisionId| self.record.is_good(id) || serving != newest;
        self.record.ways_back().take(1).filter(matters).chain(newest).find_map(|revision| {
            if !self.is_whole(revision) {
                return Some(Reason::RevisionDamaged.because(format!(
                    "Revision {revision} is damaged on disk and will be skipped. Check the disk; \
                     it is saved again if a parent still uses it."
                )));
            }
            let image = self.missing_image(revision)?;
            Some(Reason::ImageMissing.because(format!(
                "Revision {revision} needs the image {image}, which this node does not have. \
                 Pull or import it, or undo the rollout."
            )))
        })
    }

    fn order(&self) -> Option<Problem> {
        if self.record.own {
            return None;
        }
        let pause = self.observed.disk.orders.pause;
        let paused = || {
            Reason::Paused.because("Nothing is activated or judged. Run `pod-checkpointer resume`.")
        };
        if pause == Some(Pause::Stop) {
            return Some(paused());
        }
        if let Some(stranger) = self.stranger().filter(|_| self.record.state != State::Retiring) {
            return Some(Reason::StaticPodPresent.because(format!(
                "It is saved, but not activated while {} is in the manifest folder. \
                 Move that file out of the folder when the parent should take over.",
                stranger.file
            )));
        }
        if let Some((rival, true)) = self.node.rivals.chosen_over(self.id)
            && self.record.asking_parents().next().is_some()
        {
            return Some(Reason::DuplicateComponent.because(format!(
                "It is saved, but not activated: {rival} runs the same component on the same port. \
                 Delete one of the two."
            )));
        }
        let is_vacant = self.record.state == State::Standby && self.cast.running_parent().is_none();
        if is_vacant && self.lacks_slot() {
            return Some(Reason::NoPodSlot.because(
                "No parent runs, and its checkpoint would take a pod slot that a parent needs. \
                 Raise the kubelet's maxPods, or run fewer pods on this node.",
            ));
        }
        if let State::Pinned { revision } = &self.record.state {
            return Some(Reason::Pinned.because(format!(
                "An operator pinned revision {revision}. Fix the workload, then run \
                 `pod-checkpointer rollback --release {}`.",
                self.id
            )));
        }
        pause.map(|_| paused())
    }

    fn lasting_error(&self) -> Option<Problem> {
        let assigned = self.record.assigned()?;
        if let Some(failure) = &assigned.failure {
            return Some(Reason::RevisionFailed.because(format!(
                "Revision {} failed its trial: {}. Undo the change, with `kubectl rollout undo` \
                 or by restoring its Secret or ConfigMap.",
                assigned.id, failure.why
            )));
        }
        if matches!(self.record.state, State::FellBack { .. }) {
            return Some(Reason::ParentFailed.because(
                "The parent failed, and the checkpoint took over. Read the parent's log, then \
                 delete the pod to let a new one try.",
            ));
        }
        self.absent_parent().or_else(|| self.idle_parent()).or_else(|| self.dead_token())
    }

    fn absent_parent(&self) -> Option<Problem> {
        if !self.is_deleted() || self.record.state.active().is_none() {
            return None;
        }
        if self.record.own {
            return self.node.has_essential.then(|| {
                Reason::UninstallBlocked.because(
                    "The checkpointer's workload is gone, but the control plane depends on it. \
                     Install it again, or run `pod-checkpointer unpivot` or `pod-checkpointer purge`.",
                )
            });
        }
        if let Some(why) = self.why_still_needed() {
            return Some(Reason::StillNeeded.because(format!(
                "The parent seems to have left this node, but the checkpoint stays: {why}. Bring \
                 the parent back, or run `pod-checkpointer unpivot` or `pod-checkpointer forget {}`.",
                self.id
            )));
        }
        let token =
            if self.dead_token().is_some() { " Its token died with the parent." } else { "" };
        Some(Reason::ReplacementMissing.because(format!(
            "The parent is deleted and no replacement is bound to this node, so the checkpoint \
             stands in.{token} See why with `kubectl describe`, or undo the rollout."
        )))
    }

    fn idle_parent(&self) -> Option<Problem> {
        if self.record.own {
            return None;
        }
        if self.memory.stint.struggling {
            return Some(Reason::NotServing.because(
                "No revision serves, so the cause probably lies outside the pod. Check what it \
                 depends on: etcd, certificates and files on the host.",
            ));
        }
        let is_late = self.time_in_state() >= ORDINARY_START;
        let standing_in = matches!(self.record.state, State::StandingIn { .. });
        self.pod_list().filter(|_| standing_in && is_late)?;
        let why = match self.cast.parent().map(|parent| parent.hold_up) {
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

    fn dead_token(&self) -> Option<Problem> {
        let revision = self.record.state.active().or_else(|| self.record.ways_back().next())?;
        let is_there = |uid: &String| {
            self.record.parents.get(uid).is_some_and(|p| p.phase != ParentPhase::Terminating)
        };
        let has_died = !self.stored(revision)?.token_holders.iter().all(is_there);
        (has_died && self.record.state != State::Retiring).then(|| {
            Reason::TokenDead.because(format!(
                "The token of revision {revision} died with its pod, so the API would refuse it. \
                 Mount a service-account-token Secret for one that outlives the pod."
            ))
        })
    }
}

fn update<T: PartialEq>(field: &mut T, value: T, since: &mut Option<Timestamp>, now: Timestamp) {
    if *field != value || since.is_none() {
        (*field, *since) = (value, Some(now));
    }
}
