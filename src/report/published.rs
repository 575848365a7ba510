//! Reads a status back from its Node. An annotation outlives the daemon that wrote it, so it counts
//! only while the Node is Ready and a copy of the checkpointer runs there.

use serde_json::Value;

use super::status::{NodeStatus, WorkloadStatus};
use crate::model::{Finding, Reason, WorkloadId, keys, pod};

/// All of a Node's annotations must fit in 256 KiB.
pub(super) const LARGEST_ANNOTATION: usize = 64 << 10;

pub(crate) fn annotated(node: &Value) -> Option<NodeStatus> {
    serde_json::from_str(pod::annotation(node, keys::STATUS)?).ok()
}

pub(crate) fn status_of(node: &Value, running: &[Value]) -> NodeStatus {
    let name = pod::name(node);
    let Some(published) = annotated(node) else {
        let mut status = NodeStatus { node: name.to_owned(), ..NodeStatus::default() };
        status.mark_unsafe(Reason::NoStatus.because(
            "The Node has no status that can be read. Install the checkpointer, and let its \
             identity patch nodes/status.",
        ));
        return status;
    };
    let mut status = NodeStatus { node: name.to_owned(), ..published };

    let own = status.workloads.iter().find(|workload| workload.own).map(WorkloadStatus::id);
    let is_a_copy = |pod: &Value| {
        let as_mirror = pod::annotation(pod, keys::WORKLOAD).map(str::to_owned);
        let workload = as_mirror.or_else(|| Some(WorkloadId::of(pod).ok()?.to_string()));
        pod["spec"]["nodeName"] == name && workload == own
    };
    if pod::condition(node, "Ready")["status"] != "True" {
        status.mark_unsafe(Reason::NodeNotReady.because(
            "The Node is not Ready, so its status may be stale. Run `pod-checkpointer status` there.",
        ));
    } else if own.is_some() && !running.iter().any(is_a_copy) {
        status.mark_unsafe(Reason::NoDaemon.because(
            "No copy of the checkpointer runs, so the status is stale. Read its pod's log.",
        ));
    }
    status
}

/// Why what a node has published may not be so now.
pub(crate) fn doubt(status: &NodeStatus) -> Option<&Finding> {
    let doubts = [Reason::NoStatus, Reason::NodeNotReady, Reason::NoDaemon].map(Reason::as_str);
    status.reasons.iter().find(|finding| doubts.contains(&finding.reason.as_str()))
}
