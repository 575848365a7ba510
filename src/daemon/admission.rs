//! Sorts this node's pods: parents to save, and pods whose annotation does not count.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::saver::{Saver, decision};
use crate::model::{
    ApiPod, Decision, DecisionKind, Now, Origin, PodList, Records, RuntimePod, WorkloadId, pod,
};
use crate::observe::api::{Pod, Pods};
use crate::plan::Identity;

/// The annotation is a privilege, so it counts only in these namespaces.
pub(super) struct Admission {
    namespaces: BTreeSet<String>,
    /// These count wherever they are: the checkpointer's own workload, without which nothing starts
    /// at boot, and essential ones that are saved, which a slip in a flag must not erase.
    kept: BTreeSet<WorkloadId>,
    /// Pod UIDs, each with the warning that it has had.
    warned: BTreeSet<(String, String)>,
    /// The UIDs of parents that the runtime shows and the API does not.
    unlisted: BTreeSet<String>,
}

impl Admission {
    pub(super) fn new(namespaces: BTreeSet<String>) -> Self {
        Self {
            namespaces,
            kept: BTreeSet::new(),
            warned: BTreeSet::new(),
            unlisted: BTreeSet::new(),
        }
    }

    pub(super) fn recognise(&mut self, identity: &Identity, list: &Pods, records: &Records) {
        let pods = list.items.iter().map(|pod| &pod.summary);
        let me = pods.filter(|pod| identity.is_pod(&pod.workload.namespace, &pod.name));
        let saved = records.iter().filter(|(_, record)| record.own || record.role.is_essential());
        self.kept = me.map(|pod| &pod.workload).chain(saved.map(|(id, _)| id)).cloned().collect();
    }

    fn admits(&self, pod: &Pod) -> bool {
        let id = &pod.summary.workload;
        pod.summary.opts_in && (self.namespaces.contains(&id.namespace) || self.kept.contains(id))
    }

    /// Each workload's newest parent. One that has ended or is ending may not overwrite anything.
    pub(super) fn parents(&self, list: &Pods, records: &Records) -> BTreeMap<WorkloadId, Rc<Pod>> {
        let is_live = |pod: &Pod| !pod.summary.terminating && !pod.summary.terminal;
        let mut parents: Vec<_> =
            list.items.iter().filter(|p| self.admits(p) && is_live(p)).collect();
        parents.sort_by_key(|parent| (created(&parent.summary, records), &parent.summary.name));
        parents
            .into_iter()
            .map(|parent| (parent.summary.workload.clone(), parent.clone()))
            .collect()
    }

    pub(super) fn for_plan(
        &self,
        list: &Pods,
        saver: &Saver,
        records: &Records,
        now: Now,
    ) -> PodList {
        let pods = list.items.iter().map(|pod| ApiPod {
            opts_in: self.admits(pod),
            created: created(&pod.summary, records),
            saved: saver.outcome(&pod.summary.workload, &pod.summary.uid, now),
            ..pod.summary.clone()
        });
        PodList {
            listed_at: list.listed_at,
            namespaces: list.namespaces.clone(),
            pods: pods.collect(),
        }
    }

    /// Whether the kubelet runs a parent that the list lacks: our watch may have gone silent. Each
    /// counts once, since one that was deleted by force rightly runs on for a while.
    pub(super) fn finds_unlisted(&mut self, list: &Pods, running: &[RuntimePod]) -> bool {
        let parents = running.iter().filter(|pod| {
            let is_covered =
                list.namespaces.as_ref().is_none_or(|all| all.contains(&pod.namespace));
            pod.ready && pod.origin == Origin::Api { opts_in: true } && is_covered
        });
        let unlisted = parents.filter(|pod| !list.items.iter().any(|p| p.summary.uid == pod.uid));
        let unlisted = unlisted.map(|pod| pod.uid.clone()).collect();
        let earlier = std::mem::replace(&mut self.unlisted, unlisted);
        !self.unlisted.is_subset(&earlier)
    }

    /// Warns once of each pod that seems to want a checkpoint and will not get one.
    pub(super) fn warn(&mut self, list: &Pods, decisions: &mut Vec<Decision>) {
        let earlier = std::mem::take(&mut self.warned);
        for pod in list.items.iter().filter(|pod| !self.admits(pod)).collect::<Vec<_>>() {
            let why = match pod::near_miss(&pod.json) {
                Some((key, value)) => {
                    format!("not checkpointed: {key} is {value:?}, and must be \"true\"")
                }
                None if pod.summary.opts_in => format!(
                    "not checkpointed: the namespace {} is not in the checkpointer's --namespaces",
                    pod.summary.workload.namespace
                ),
                None => continue,
            };
            let warning = (pod.summary.uid.clone(), why);
            if !earlier.contains(&warning) {
                decisions.push(decision(pod, DecisionKind::Warning, &warning.1));
            }
            self.warned.insert(warning);
        }
    }
}

/// A pod that comes later is newer than the parents that are known, even if a clock was set back.
fn created(pod: &ApiPod, records: &Records) -> Timestamp {
    let Some(record) = records.get(&pod.workload) else { return pod.created };
    if let Some(known) = record.parents.get(&pod.uid) {
        return known.created;
    }
    let later = record
        .parents
        .values()
        .filter_map(|it| it.created.checked_add(Duration::from_secs(1)).ok());
    later.fold(pod.created, Timestamp::max)
}
