//! One workload as a plan sees it. The rules read this, and keep their own timers.

use std::collections::BTreeSet;
use std::time::Instant;

use super::copies::{Copies, ParentCopy};
use super::deadline::{Clock, Deadline};
use super::own_pod::Replacements;
use super::rivals::Rivals;
use super::settings::Settings;
use super::wall_clock::WallClock;
use crate::model::{
    Action, Decision, DecisionKind, ForeignManifest, Gate, Observed, OurManifest, PodList, PodRef,
    Record, RevisionId, Shape, Steering, StoredRevision, WorkloadId,
};

/// What is the same for every workload in one plan.
pub(super) struct Node<'a> {
    pub(super) observed: Observed<'a>,
    pub(super) clock: &'a Clock,
    pub(super) settings: &'a Settings,
    pub(super) wall_clock: &'a WallClock,
    pub(super) api_answers_since: Option<Instant>,
    pub(super) etcd_last_down: Option<Instant>,
    pub(super) is_uninstalling: bool,
    /// These two leave out the checkpointer's own workload.
    pub(super) has_essential: bool,
    pub(super) has_others: bool,
    /// Static or checkpointed, whether or not it runs just now.
    pub(super) has_apiserver: bool,
    pub(super) parent_uids: BTreeSet<String>,
    pub(super) rivals: Rivals,
    pub(super) replacements: Replacements,
}

pub(super) struct Workload<'a> {
    pub(super) id: &'a WorkloadId,
    pub(super) record: &'a mut Record,
    pub(super) copies: &'a Copies<'a>,
    pub(super) node: &'a Node<'a>,
    /// Its checkpoint would take no pod slot that a parent needs.
    pub(super) has_slot: bool,
    pub(super) output: Output,
}

/// One workload's part of a plan.
#[derive(Default)]
pub(super) struct Output {
    pub(super) actions: Vec<Action>,
    pub(super) decisions: Vec<Decision>,
    pub(super) wants_evidence: bool,
    pub(super) wants_etcd: bool,
    pub(super) wants_relist: bool,
    pub(super) has_trial: bool,
    pub(super) deletion: Option<PodRef>,
    pub(super) steering: Option<(u16, Steering)>,
    pub(super) gates: Vec<(PodRef, Gate)>,
}

impl Node<'_> {
    /// When the API completed a grace period of answering that began no earlier than `start`.
    pub(super) fn grace_end(&self, start: Option<Instant>) -> Option<Instant> {
        let (start, grace) = (start?.max(self.api_answers_since?), self.settings.grace_period);
        self.clock.has_passed(Deadline::Grace, start, grace).then(|| start + grace)
    }
}

impl<'a> Workload<'a> {
    pub(super) fn act(&mut self, action: Action) {
        self.output.actions.push(action);
    }

    pub(super) fn note(&mut self, kind: DecisionKind, why: impl Into<String>) {
        let parent = self.copies.parent().map(ParentCopy::name);
        let parent = parent.unwrap_or_else(|| self.record.stands_for.clone());
        let decision = Decision { workload: self.id.clone(), parent, kind, why: why.into() };
        self.output.decisions.push(decision);
    }

    /// This node's pods, if the list says anything about this workload.
    pub(super) fn pod_list(&self) -> Option<&'a PodList> {
        self.node.observed.pods.filter(|list| list.covers(self.id))
    }

    pub(super) fn stored(&self, revision: &RevisionId) -> Option<&'a StoredRevision> {
        self.node.observed.disk.stored(self.id, revision)
    }

    pub(super) fn is_whole(&self, revision: &RevisionId) -> bool {
        self.stored(revision).is_some_and(|stored| stored.whole)
    }

    pub(super) fn missing_image(&self, revision: &RevisionId) -> Option<&'a str> {
        let mut images = self.stored(revision)?.shape.images();
        images.find(|image| self.node.observed.images.get(*image) == Some(&false))
    }

    pub(super) fn can_run(&self, revision: &RevisionId) -> bool {
        self.is_whole(revision) && self.missing_image(revision).is_none()
    }

    /// Whether this revision's checkpoint and a parent would share a port that is steered.
    pub(super) fn can_run_beside(&self, revision: &RevisionId, parent: &ParentCopy<'_>) -> bool {
        let port = self.stored(revision).and_then(|it| self.copies.steered_port(&it.shape));
        port.is_some() && port == self.copies.steered_port(&parent.copy.shape)
    }

    /// Why copies of this shape must take turns at their component's port.
    pub(super) fn why_not_steered(&self, shape: &Shape) -> Option<String> {
        let (_, port) = shape.component_port?;
        let rival = self.node.rivals.chosen_over(self.id);
        let fault = || self.node.observed.ports.get(&port)?.fault.clone();
        (shape.sharing.obstacle().map(str::to_owned))
            .or(rival.map(|(rival, _)| format!("{rival} has the same port")))
            .or_else(fault)
    }

    pub(super) fn manifests(&self) -> impl Iterator<Item = &'a OurManifest> + use<'a> {
        let id = self.id;
        self.node.observed.disk.manifests.iter().filter(move |manifest| manifest.workload == *id)
    }

    pub(super) fn is_in_place(&self, revision: &RevisionId) -> bool {
        self.node.observed.disk.manifest(self.id, revision).is_some_and(|manifest| manifest.intact)
    }

    /// No checkpoint of it is in the kubelet's folder, or runs.
    pub(super) fn is_stopped(&self) -> bool {
        self.manifests().next().is_none() && !self.copies.a_checkpoint_is_alive()
    }

    /// Someone else's static pod, which takes its checkpoint's place.
    pub(super) fn foreign(&self) -> Option<&'a ForeignManifest> {
        let Observed { disk, runtime, .. } = self.node.observed;
        disk.replacement(self.id, self.record.role, runtime.unwrap_or_default())
    }

    /// Why its checkpoint may not be active, whatever its state asks for.
    pub(super) fn why_held_back(&self) -> Option<String> {
        if !self.has_slot {
            return Some("the node's pod slots are needed for parents".to_owned());
        }
        let (rival, _) = self.node.rivals.chosen_over(self.id)?;
        Some(format!("{rival} runs the same component on the same port"))
    }
}
