//! The Node that a workload's parents were bound to. When it is deleted, or lost with etcd's data,
//! they go with it, and their absence says nothing of what anyone wants.

use super::deadline::{Deadline, Timer};
use super::workload::Workload;
use crate::model::{Problem, Reason};

/// A workload moves to a new Node once it has had a parent there for a grace period. At first that
/// may be the old Node's pod, which its controller is about to delete.
pub(super) fn follow(workload: &mut Workload<'_>, moving: &mut Timer) {
    let node = workload.node;
    let Some(uid) = node.observed.node.and_then(|node| node.uid.as_ref()) else { return };
    let has_parent = workload.pod_list().is_some() && !workload.record.is_deleted();
    let is_lost = is_lost(workload);
    moving.run_while(
        is_lost && has_parent && workload.node.observed.missing_labels(workload.record).is_empty(),
        node.clock.now,
    );
    if !is_lost
        || node.clock.has_passed(Deadline::Grace, moving.since(), node.settings.grace_period)
    {
        workload.record.node_uid = Some(uid.clone());
    }
}

pub(super) fn is_lost(workload: &Workload<'_>) -> bool {
    let record = &*workload.record;
    let has_any = record.node_uid.is_some() && !record.revisions.is_empty();
    has_any && workload.node.observed.node.is_some_and(|node| node.uid != record.node_uid)
}

pub(super) fn problem(workload: &Workload<'_>) -> Option<Problem> {
    let (id, record) = (workload.id, &*workload.record);
    let node = workload.node.observed.node.filter(|_| is_lost(workload))?;
    if node.uid.is_some() && !record.is_deleted() {
        return None;
    }
    if node.cluster_created > record.revisions.iter().map(|entry| entry.saved).max() {
        return Some(Reason::ClusterStateLost.because(
            "The cluster is younger than this checkpoint, so its state is gone from etcd. \
             Everything here is kept. Restore etcd from a snapshot, or apply the workload \
             again and put the Node's labels back.",
        ));
    }
    let labels = workload.node.observed.missing_labels(workload.record).join(" ");
    let remedy = if node.uid.is_none() {
        "Restart the kubelet, which registers it again, and put its labels back.".to_owned()
    } else if labels.is_empty() && record.own {
        "Install the checkpointer again.".to_owned()
    } else if labels.is_empty() {
        format!("If the parent is not to return, run `pod-checkpointer forget {id}`.")
    } else {
        format!("Put its labels back: `kubectl label node {} {labels}`.", node.name)
    };
    Some(Reason::NodeDeleted.because(format!(
        "The Node was deleted, and the parent goes with it. Everything here is kept. {remedy}"
    )))
}
