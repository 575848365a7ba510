//! The kubelet runs only so many pods, and admits only so many requests for the CPU. After a boot it
//! hears of all parents at once, and rejects for good those that do not fit beside the checkpoints.

use std::cmp::Reverse;

use crate::model::{ApiPod, OnDisk, Record, Records, State, WorkloadId};

/// How many checkpoints fit beside all of the node's pods. `None` if every one does, so that what
/// is stored does not change with each pod that comes or goes.
pub(crate) fn pod_slots(
    max_pods: usize,
    pods: &[&ApiPod],
    records: &Records,
    disk: &OnDisk,
) -> Option<usize> {
    let live = || pods.iter().filter(|pod| !pod.terminal);
    let replacements = records.keys().filter(|id| live().all(|pod| pod.workload != **id));
    let taken = live().count() + replacements.count() + disk.foreign.len();
    Some(max_pods.saturating_sub(taken)).filter(|slots| *slots < records.values().map(most).sum())
}

/// Whether every checkpoint may request its share, with room left for a second pod of each essential
/// workload, as in a surge.
pub(crate) fn has_spare_cpu(
    allocatable: u128,
    pods: &[&ApiPod],
    records: &Records,
    disk: &OnDisk,
) -> bool {
    let copies = |pod: &ApiPod| if pod.role.is_essential() { 2 } else { 1 };
    let live = pods.iter().filter(|pod| !pod.terminal);
    let requests = live.map(|pod| pod.cpu_request.saturating_mul(copies(pod)));
    let shares = records.values().map(|record| record.role.cpu_share());
    let foreign = disk.foreign.iter().map(|manifest| manifest.cpu_request);
    // A parent that is away would want its request back.
    let mut needed = records.iter().filter(|(_, it)| it.is_essential() && it.is_in_service());
    needed.all(|(id, _)| pods.iter().any(|pod| pod.workload == *id && !pod.terminal))
        && requests.chain(shares).chain(foreign).fold(0, u128::saturating_add) <= allocatable
}

impl Record {
    /// These get a slot whether or not one is free: no parent could start without them.
    pub(crate) fn has_reserved_slot(&self) -> bool {
        self.own || self.role.is_essential()
    }

    pub(super) fn slots_taken(&self) -> usize {
        let is_using = self.state.active().is_some() || self.state == State::HandingOver;
        if is_using || self.has_reserved_slot() { most(self) } else { 0 }
    }
}

/// An old static copy stays until the new one runs.
fn most(record: &Record) -> usize {
    if record.own { 2 } else { 1 }
}

/// In the order of their claims to a slot.
pub(super) fn by_claim<'a>(
    records: &'a mut Records,
    disk: &OnDisk,
) -> Vec<(&'a WorkloadId, &'a mut Record)> {
    let mut records: Vec<_> = records.iter_mut().collect();
    records.sort_by_key(|(id, record)| {
        let newest = record.assigned().and_then(|newest| disk.stored(id, &newest.id));
        let priority = newest.map(|stored| stored.shape.priority);
        Reverse((record.has_reserved_slot(), record.slots_taken() > 0, priority))
    });
    records
}
