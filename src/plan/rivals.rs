//! Workloads that run one component on one port, as when its DaemonSet is made anew under another
//! name. Only one of their checkpoints may be active.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{ApiPod, Component, OnDisk, Record, Records, State, WorkloadId};

type Port = (Component, u16);

#[derive(Default)]
pub(super) struct Rivals {
    ports: BTreeMap<WorkloadId, Port>,
    /// The workload whose checkpoint may be active, and whether it has a parent of its own.
    chosen: BTreeMap<Port, (WorkloadId, bool)>,
    /// The UIDs of parents whose workload has no proven revision.
    unproven: BTreeSet<String>,
}

impl Rivals {
    pub(super) fn of(records: &Records, disk: &OnDisk) -> Self {
        let mut ranked: Vec<_> = records.iter().collect();
        ranked.sort_by_key(|(id, record)| {
            (
                disk.orders.pins.contains_key(id),
                record.state.active().is_some(),
                record.last_known_good().is_some(),
                record.asking_parents().next().is_some(),
                record.state != State::Retiring,
                record.assigned().map(|entry| entry.saved),
            )
        });
        let mut rivals = Self::default();
        for (id, record) in ranked {
            let mut parents = record.asking_parents().map(|(uid, _)| uid.clone()).peekable();
            if let Some(port) = port(id, record, disk) {
                rivals.ports.insert(id.clone(), port);
                rivals.chosen.insert(port, (id.clone(), parents.peek().is_some()));
            }
            rivals.unproven.extend(parents.filter(|_| record.last_known_good().is_none()));
        }
        rivals
    }

    pub(super) fn are(&self, id: &WorkloadId, other: &WorkloadId) -> bool {
        id != other && self.ports.get(id).is_some_and(|port| self.ports.get(other) == Some(port))
    }

    /// The rival whose checkpoint goes before this workload's, and whether it has a parent.
    pub(super) fn chosen_over(&self, id: &WorkloadId) -> Option<&(WorkloadId, bool)> {
        self.chosen.get(self.ports.get(id)?).filter(|(chosen, _)| chosen != id)
    }

    /// Whether another workload's pod needs the port that this one's checkpoint would hold.
    pub(super) fn is_successor(&self, id: &WorkloadId, pod: &ApiPod) -> bool {
        let wants = |port| pod.shape.component_port.as_ref() == Some(port);
        pod.workload != *id
            && pod.workload.namespace == id.namespace
            && self.ports.get(id).is_some_and(wants)
    }

    /// Such a pod may serve, but its own checkpoint is no way back yet.
    pub(super) fn is_unproven(&self, uid: &str) -> bool {
        self.unproven.contains(uid)
    }
}

/// By the newest revision that can be read.
fn port(id: &WorkloadId, record: &Record, disk: &OnDisk) -> Option<Port> {
    let stored = disk.revisions.get(id)?;
    record.revisions.iter().rev().find_map(|s| stored.get(&s.id)?.shape.component_port)
}
