//! Gives a checkpoint the node's address when the kubelet has none. The kubelet is asked first, since
//! its answer is the one that the parent gets.

use std::net::IpAddr;
use std::time::Duration;

use super::deadline::{Deadline, Timer};
use super::health::PodHealth;
use super::workload::Workload;
use crate::model::{Container, ContainerKind, Reach, RevisionId};

/// The kubelet creates a container within this long of its sandbox, if it can.
const CREATION: Duration = Duration::from_secs(5);

/// For an active checkpoint that does not serve: the address to start it again with, if that may help.
pub(super) fn to_supply(
    workload: &Workload<'_>,
    revision: &RevisionId,
    refused: &mut Timer,
    has_timed_out: bool,
) -> Option<IpAddr> {
    let (node, supplied) = (workload.node, workload.record.address);
    let address = node.observed.address.filter(|address| supplied != Some(*address))?;
    let copy = workload.copies.checkpoint(revision);
    // With no address the kubelet refuses `hostIP`, and leaves `podIP` empty.
    refused.run_while(copy.is_some_and(awaits_host_ip), node.clock.now);
    let is_overdue = node.clock.has_passed(Deadline::Address, refused.since(), CREATION);
    let has_failed = node.observed.api != Reach::Answers
        && copy.is_some_and(|c| c.shape.reads_pod_ip && (has_timed_out || c.crashed.is_some()));
    let has_moved = supplied.is_some();
    ((has_moved || has_failed || is_overdue) && workload.is_whole(revision)).then_some(address)
}

/// Whether a container that asks for the address is due, and is not there.
fn awaits_host_ip(copy: &PodHealth<'_>) -> bool {
    let Some(pod) = copy.pod.filter(|pod| pod.ready) else { return false };
    for wanted in &copy.shape.containers {
        let container = pod.container(&wanted.name);
        if wanted.reads_host_ip && container.is_none() {
            return true;
        }
        if wanted.kind == ContainerKind::Init && !container.is_some_and(Container::is_done) {
            break;
        }
    }
    false
}
