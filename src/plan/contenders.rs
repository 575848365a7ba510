//! The copies that listen on a shared port, and the claim of each to its clients.

use k8s_openapi::jiff::Timestamp;

use super::health::{Health, PodHealth, Share};
use super::workload::Workload;
use crate::model::{Listener, ParentPhase, RevisionId, State};

pub(super) struct Contender<'a> {
    pub(super) index: usize,
    pub(super) listener: Listener,
    pub(super) copy: &'a PodHealth<'a>,
    pub(super) share: &'a Share,
    pub(super) claim: Claim,
}

/// The greatest wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    /// It is not about to be stopped.
    pub(super) stays: bool,
    is_parent: bool,
    pub(super) is_unblamed: bool,
    /// A parent's. After a boot the sandboxes come in any order.
    created: Option<Timestamp>,
}

impl<'a> Contender<'a> {
    pub(super) fn all(workload: &Workload<'a>) -> Vec<Self> {
        let (copies, record) = (workload.copies, &*workload.record);
        let new = |copy: &'a PodHealth<'a>, revision: Option<&RevisionId>, stays, created| {
            let share = copy.share.as_ref()?;
            let index = share.listener.as_ref()?.index;
            let is_unblamed = !revision.is_some_and(|id| record.has_failed(id));
            let claim = Claim { stays, is_parent: Option::is_some(&created), is_unblamed, created };
            Some(Self {
                index,
                listener: record.port.listeners.get(index)?.clone(),
                copy,
                share,
                claim,
            })
        };
        let parents = copies.parents.iter().filter_map(|parent| {
            let is_displaced = match &record.state {
                State::FellBack { parent: failed, .. } => *failed == parent.uid,
                state => matches!(state, State::Pinned { .. }),
            };
            let stays = parent.known.phase == ParentPhase::Live && !is_displaced;
            new(&parent.copy, parent.revision(), stays, Some(parent.known.created))
        });
        let checkpoints = copies.checkpoints.iter().filter_map(|(revision, copy)| {
            new(copy, Some(revision), record.state.active() == Some(revision), None)
        });
        parents.chain(checkpoints).collect()
    }

    pub(super) fn serves(&self) -> bool {
        self.share.listener_health == Health::Serving
    }
}
