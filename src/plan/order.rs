//! What suspends the usual rules: a pause, a pin, or someone else's static pod.

use super::copies::ParentCopy;
use super::departure;
use super::workload::Workload;
use crate::model::{Pause, RevisionId};

pub(super) enum Order<'a> {
    /// No checkpoint may be active, for this reason.
    Stop(String),
    Pin(&'a RevisionId),
    /// Everything stays as it is.
    Hold,
}

impl<'a> Order<'a> {
    /// The strongest.
    pub(super) fn of(workload: &Workload<'a>) -> Option<Self> {
        let orders = &workload.node.observed.disk.orders;
        let can_pin = |revision: &&RevisionId| {
            let is_active = workload.record.state.active() == Some(revision);
            (is_active || workload.is_whole(revision)) && workload.why_held_back().is_none()
        };
        if orders.pause == Some(Pause::Stop) {
            Some(Self::Stop("the checkpointer is paused".to_owned()))
        } else if let Some(foreign) = workload.foreign() {
            let why = format!("the static pod in {} takes its place", foreign.file);
            (!departure::is_unpivoted(workload)).then_some(Self::Stop(why))
        } else if let Some(revision) = orders.pins.get(workload.id).filter(can_pin) {
            Some(Self::Pin(revision))
        } else {
            orders.pause.map(|_| Self::Hold)
        }
    }
}

/// The parents that a pin displaces, each with the revision that it has instead, if that is known.
pub(super) fn displaced<'a>(
    workload: &Workload<'a>,
    pinned: &RevisionId,
) -> Vec<(&'a ParentCopy<'a>, Option<&'a RevisionId>)> {
    let parents = workload.copies.live_parents().filter_map(|parent| {
        // One that started with the pinned revision may have been given another's Secret since.
        let held = [parent.revision(), parent.known.revision.as_ref()];
        Some((parent, held.into_iter().find(|held| *held != Some(pinned))?))
    });
    parents.collect()
}
