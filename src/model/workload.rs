//! What a parent belongs to, and how much depends on it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{keys, pod};

/// Names a workload. It outlives pod names, so a rollout is one workload with a successor.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct WorkloadId {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    DaemonSet,
    Deployment,
    /// A bare pod or a StatefulSet's: its name is stable.
    Pod,
}

impl WorkloadId {
    /// Checks the names, because they become file names.
    pub(crate) fn new(namespace: &str, kind: Kind, name: &str) -> anyhow::Result<Self> {
        for part in [namespace, name] {
            let allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
            if part.is_empty() || part.starts_with(['.', '-']) || !part.chars().all(allowed) {
                bail!("{part:?} is not a valid Kubernetes name");
            }
        }
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned(), kind })
    }

    pub(crate) fn of(pod: &Value) -> anyhow::Result<Self> {
        let owner = pod::controller(pod)
            .and_then(|owner| owner["kind"].as_str().zip(owner["name"].as_str()))
            .or_else(|| former_owner(pod));
        // A node may not read ReplicaSets, but a Deployment names them after the template's hash.
        let deployment = |replica_set: &str| {
            let hash = pod::label(pod, "pod-template-hash")?;
            Some(replica_set.strip_suffix(hash)?.strip_suffix('-')?.to_owned())
        };
        let (kind, name) = match owner {
            Some(("DaemonSet", name)) => (Kind::DaemonSet, name.to_owned()),
            Some(("ReplicaSet", name)) => {
                (Kind::Deployment, deployment(name).unwrap_or_else(|| name.to_owned()))
            }
            _ => (Kind::Pod, pod::name(pod).to_owned()),
        };
        Self::new(pod::namespace(pod), kind, &name)
    }

    /// Whether this workload's controller would give a pod this name. The runtime keeps no owner
    /// references, so this is how a parent is recognised when the API never showed it to us.
    pub(crate) fn could_name(&self, pod_name: &str) -> bool {
        let generated_parts = match self.kind {
            Kind::Pod => return pod_name == self.name,
            Kind::DaemonSet => 1,
            Kind::Deployment => 2,
        };
        pod_name
            .strip_prefix(&format!("{}-", self.name))
            .is_some_and(|suffix| suffix.split('-').count() == generated_parts)
    }
}

/// The kind and name of the controller that made an orphan, by the marks that it left on the pod.
fn former_owner(pod: &Value) -> Option<(&str, &str)> {
    let marks = [("DaemonSet", "pod-template-generation"), ("ReplicaSet", "pod-template-hash")];
    let (kind, _) = marks.into_iter().find(|(_, label)| pod::label(pod, label).is_some())?;
    Some((kind, pod["metadata"]["generateName"].as_str()?.strip_suffix('-')?))
}

impl Kind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::DaemonSet => "daemonset",
            Self::Deployment => "deployment",
            Self::Pod => "pod",
        }
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.kind.as_str(), self.name)
    }
}

impl FromStr for WorkloadId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let [namespace, kind, name] = text.split('/').collect::<Vec<_>>()[..] else {
            bail!("{text:?} is not NAMESPACE/KIND/NAME");
        };
        let kind = [Kind::DaemonSet, Kind::Deployment, Kind::Pod]
            .into_iter()
            .find(|known| known.as_str() == kind)
            .with_context(|| format!("{kind:?} is not daemonset, deployment or pod"))?;
        Self::new(namespace, kind, name)
    }
}

impl From<WorkloadId> for String {
    fn from(id: WorkloadId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for WorkloadId {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        text.parse()
    }
}

/// A part of the control plane without which no pod can be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Component {
    Apiserver,
    Scheduler,
    ControllerManager,
}

impl Component {
    pub(crate) const ALL: [Self; 3] = [Self::Apiserver, Self::Scheduler, Self::ControllerManager];

    pub(crate) const LABELS: [&str; 2] = ["component", "k8s-app"];

    /// Recognises a component by its label or by its command.
    pub(crate) fn of(pod: &Value) -> Option<Self> {
        let labels = Self::LABELS.into_iter().filter_map(|key| pod::label(pod, key));
        // hyperkube takes the component as its first argument.
        let programs = pod::items(&pod["spec"]["containers"])
            .flat_map(|container| pod::command_line(container).take(2))
            .filter_map(|word| word.rsplit('/').next());
        labels.chain(programs).find_map(Self::named)
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|component| component.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Apiserver => "kube-apiserver",
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
        }
    }

    pub(crate) fn default_port(self) -> u16 {
        match self {
            Self::Apiserver => 6443,
            Self::Scheduler => 10259,
            Self::ControllerManager => 10257,
        }
    }
}

/// How much depends on a workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Role {
    #[default]
    Ordinary,
    /// Essential by its annotation.
    Essential,
    ControlPlane(Component),
}

impl Role {
    pub(crate) const APISERVER: Self = Self::ControlPlane(Component::Apiserver);

    pub(crate) fn of(pod: &Value) -> Self {
        match Component::of(pod) {
            Some(component) => Self::ControlPlane(component),
            None if pod::annotation(pod, keys::ESSENTIAL).is_some_and(pod::is_true) => {
                Self::Essential
            }
            None => Self::Ordinary,
        }
    }

    pub(crate) fn component(self) -> Option<Component> {
        if let Self::ControlPlane(component) = self { Some(component) } else { None }
    }

    pub(crate) fn is_essential(self) -> bool {
        self != Self::Ordinary
    }

    pub(crate) fn is_apiserver(self) -> bool {
        self == Self::APISERVER
    }

    /// One copy does the job at a time, and renews a Lease while it does.
    pub(crate) fn has_lease(self) -> bool {
        matches!(self, Self::ControlPlane(Component::Scheduler | Component::ControllerManager))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::WorkloadId;

    #[test]
    fn an_orphan_stays_in_its_workload() {
        for (prefix, labels, expected) in [
            ("web-", json!({"pod-template-generation": "2"}), "default/daemonset/web"),
            ("web-5d8f-", json!({"pod-template-hash": "5d8f"}), "default/deployment/web"),
            ("web-", json!({"controller-revision-hash": "web-5d8f"}), "default/pod/web-0"),
            ("", json!({"pod-template-generation": "2"}), "default/pod/web-0"),
        ] {
            let pod =
                json!({"metadata": {"name": "web-0", "generateName": prefix, "labels": labels}});
            assert_eq!(WorkloadId::of(&pod).unwrap().to_string(), expected);
        }
    }
}
