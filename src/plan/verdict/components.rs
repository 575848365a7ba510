//! A node must still have every component of the control plane that it had.

use std::collections::BTreeSet;

use super::facts::Facts;
use crate::model::{Action, Component, Finding, OnDisk, Reason, Record, Records, Role, WorkloadId};

/// Those to expect after these actions. One whose parent has left and whose checkpoint is erased was
/// seen to work elsewhere, or is a static pod now. A pod that only opts out is still depended on.
pub(crate) fn components(
    records: &Records,
    disk: &OnDisk,
    actions: &[(WorkloadId, Action)],
) -> BTreeSet<Component> {
    let is_erased = |id: &WorkloadId, record: &Record| {
        record.is_deleted() && actions.iter().any(|(of, a)| of == id && *a == Action::Erase)
    };
    let saved = |erased: bool| {
        let records =
            records.iter().filter(move |(id, r)| r.is_essential() && is_erased(id, r) == erased);
        records.filter_map(|(_, record)| record.role.component())
    };
    let kept = disk.components.iter().copied().filter(|had| saved(true).all(|gone| gone != *had));
    kept.chain(saved(false)).chain(disk.foreign.iter().filter_map(|m| m.component)).collect()
}

pub(super) fn missing(facts: &Facts<'_>) -> impl Iterator<Item = Finding> {
    facts.disk.components.iter().filter_map(|component| {
        let (role, name) = (Role::ControlPlane(*component), component.name());
        let mut records = facts.records.values().filter(|r| r.role == role && r.is_essential()).peekable();
        let message = if records.peek().is_some() {
            format!("Its checkpoint of {name} is stopped, and {name} is not seen to work elsewhere.")
        } else {
            format!(
                "This node had a {name}, and has neither a checkpoint nor a static pod of it. Bring \
                 it back or, if it runs on another node, run `pod-checkpointer forget {name}`."
            )
        };
        let is_covered = |record: &Record| record.is_in_service() || (record.is_deleted() && record.failed_experiments == 0);
        let is_missing = !facts.has_static_pod(role) && !records.any(is_covered);
        is_missing.then(|| Reason::ComponentMissing.because(message).about_node())
    })
}
