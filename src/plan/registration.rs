//! The Node that a workload's parents were bound to. When it is deleted, or lost with etcd's data,
//! they go with it, and their absence says nothing of what anyone wants.

use super::memory::held_for;
use super::turn::Turn;
use super::{Pace, Problem, Reason};

impl Turn<'_> {
    /// A workload moves to a new Node once it has had a parent there for a grace period. At first
    /// that may be the old Node's pod, which its controller is about to delete.
    pub(super) fn follow_node(&mut self) {
        let Some(uid) = self.observed.node.and_then(|node| node.uid.as_ref()) else { return };
        let has_parent = self.pod_list().is_some() && !self.is_deleted();
        let is_moving = self.has_lost_node() && has_parent && self.missing_labels().is_empty();
        let moving_for = held_for(&mut self.memory.moving_since, is_moving, self.now);
        if !self.has_lost_node() || (is_moving && moving_for >= self.node.settings.grace_period) {
            self.record.node_uid = Some(uid.clone());
        } else if is_moving {
            self.hurry(Pace::Watchful);
        }
    }

    pub(super) fn has_lost_node(&self) -> bool {
        let has_any = self.record.node_uid.is_some() && !self.record.revisions.is_empty();
        has_any && self.observed.node.is_some_and(|node| node.uid != self.record.node_uid)
    }

    /// Those of the parent's node selector that the Node is known to lack, as `KEY=VALUE`.
    pub(super) fn missing_labels(&self) -> Vec<String> {
        let selector = self.record.node_selector.iter();
        let lacks =
            |key, value| self.observed.node.is_some_and(|n| n.labels.get(key) != Some(value));
        let missing = selector.filter(|(key, value)| lacks(*key, *value));
        missing.map(|(key, value)| format!("{key}={value}")).collect()
    }

    pub(super) fn lost_node(&self) -> Option<Problem> {
        let node = self.observed.node.filter(|_| self.has_lost_node())?;
        if node.uid.is_some() && !self.is_deleted() {
            return None;
        }
        let saved = self.record.revisions.iter().map(|entry| entry.saved).max();
        if node.cluster_created > saved {
            return Some(Reason::ClusterStateLost.because(
                "The cluster is younger than this checkpoint, so its state is gone from etcd. \
                 Everything here is kept. Restore etcd from a snapshot, or apply the workload \
                 again and put the Node's labels back.",
            ));
        }
        let labels = self.missing_labels().join(" ");
        let remedy = if node.uid.is_none() {
            "Restart the kubelet, which registers it again, and put its labels back.".to_owned()
        } else if labels.is_empty() && self.record.own {
            "Install the checkpointer again.".to_owned()
        } else if labels.is_empty() {
            format!("If the parent is not to return, run `pod-checkpointer forget {}`.", self.id)
        } else {
            format!("Put its labels back: `kubectl label node {} {labels}`.", node.name)
        };
        Some(Reason::NodeDeleted.because(format!(
            "The Node was deleted, and the parent goes with it. Everything here is kept. {remedy}"
        )))
    }
}
