//! The DaemonSets and Deployments that run a component, and how a node joins or leaves one. No I/O.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::convert::input::template;
use crate::model::pod::{is_live, items};
use crate::model::{Component, Kind, Records, WorkloadId, pod};

pub(super) const NAMESPACE: &str = "kube-system";
/// The label of the DaemonSets that `pivot` made, and of their pods. It holds the component.
pub(super) const MADE_BY_PIVOT: &str = "pod-checkpointer/pivoted";
/// Values of a [`node_label`]. Our DaemonSets need the first, and an installer's avoid the second.
pub(super) const SELF_HOSTED: &str = "self-hosted";
pub(super) const STATIC: &str = "static";

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub(super) fn node_label(component: Component) -> String {
    format!("pod-checkpointer/{}", component.name())
}

#[derive(Clone)]
pub(super) struct Workload {
    pub(super) id: WorkloadId,
    pub(super) object: Value,
    /// A pod as its controller would make it.
    pub(super) pod: Value,
}

impl Workload {
    pub(super) fn new(object: Value) -> Result<Self> {
        let pod = template::first_pod(&object).unwrap_or_default();
        Ok(Self { id: WorkloadId::of(&pod)?, object, pod })
    }

    /// The annotated workload that runs a component. Of several, it is the one with a pod here.
    pub(super) fn find(all: &[Self], component: Component, pods: &[Value]) -> Result<Option<Self>> {
        let runs_it = |w: &&Self| pod::opts_in(&w.pod) && Component::of(&w.pod) == Some(component);
        let found: Vec<&Self> = all.iter().filter(runs_it).collect();
        let here: Vec<&Self> =
            found.iter().copied().filter(|w| pods.iter().any(|pod| w.owns(pod))).collect();
        match (found.as_slice(), here.as_slice()) {
            ([], _) => Ok(None),
            ([one], _) | (_, [one]) => Ok(Some((*one).clone())),
            _ => {
                let names: Vec<String> = found.iter().map(|w| w.id.to_string()).collect();
                let (names, component) = (names.join(" and "), component.name());
                bail!("{names} are each an annotated {component}: delete all but one")
            }
        }
    }

    pub(super) fn is_made_by_pivot(&self) -> bool {
        self.id.kind == Kind::DaemonSet && pod::label(&self.object, MADE_BY_PIVOT).is_some()
    }

    /// Of a DaemonSet. Until then, a node's pod says nothing of the latest template.
    pub(super) fn is_rolled_out(&self) -> bool {
        let status = &self.object["status"];
        status["observedGeneration"] == self.object["metadata"]["generation"]
            && status["updatedNumberScheduled"] == status["desiredNumberScheduled"]
    }

    pub(super) fn owns(&self, pod: &Value) -> bool {
        !pod::is_mirror(pod) && WorkloadId::of(pod).is_ok_and(|id| id == self.id)
    }

    /// Its pods that must go for it to have left a node. A failed one would keep the checkpoint, and
    /// a terminating one would confuse kubeadm, which wants to find exactly one apiserver pod there.
    /// One with no grace left is held only by finalizers, which are not ours to wait for.
    pub(super) fn pods_to_delete<'a>(&self, pods: &'a [Value]) -> Vec<&'a Value> {
        let has_grace = |pod: &Value| pod["metadata"]["deletionGracePeriodSeconds"] != 0;
        pods.iter().filter(|pod| self.owns(pod) && has_grace(pod)).collect()
    }

    /// Its newest pod that has neither ended nor been deleted.
    pub(super) fn parent<'a>(&self, pods: &'a [Value]) -> Option<&'a Value> {
        self.parent_in(pods, &Records::new())
    }

    /// The same, as the daemon sees it: it saves only the pod that came to the node last,
    /// and one that it has yet to see will be that.
    pub(super) fn parent_in<'a>(&self, pods: &'a [Value], records: &Records) -> Option<&'a Value> {
        let known = |pod| records.get(&self.id)?.parents.get(pod::uid(pod)).map(|it| it.created);
        let live = pods.iter().filter(|pod| self.owns(pod) && is_live(pod));
        live.max_by_key(|pod| {
            let (came, created) = (known(pod), pod["metadata"]["creationTimestamp"].as_str());
            (came.is_none(), came, created.filter(|_| came.is_none()), pod::name(pod))
        })
    }
}

/// The merge patch that keeps a controller's pods off the nodes labelled [`STATIC`], unless they
/// keep off already.
pub(super) fn exclusion(controller: &Value, component: Component) -> Option<Value> {
    let rule = json!({"key": node_label(component), "operator": "NotIn", "values": [STATIC]});
    let required = &controller["spec"]["template"]["spec"]["affinity"]["nodeAffinity"][REQUIRED];
    let old: Vec<Value> = items(&required["nodeSelectorTerms"]).cloned().collect();
    // A node need match only one term, so each gets the rule.
    let mut terms = if old.is_empty() { vec![json!({})] } else { old.clone() };
    for term in &mut terms {
        if !items(&term["matchExpressions"]).any(|other| *other == rule) {
            let rules = items(&term["matchExpressions"]).chain([&rule]);
            term["matchExpressions"] = rules.cloned().collect();
        }
    }
    let affinity = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}});
    (terms != old).then(|| json!({"spec": {"template": {"spec": {"affinity": affinity}}}}))
}
