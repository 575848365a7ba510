//! The pods of the simulated cluster, and their Secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{Kind, WorkloadId, keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum App {
    Apiserver,
    /// Stands for the controller-manager too: without it no pod is made. It has no probe.
    Scheduler,
    /// Not essential.
    Agent,
    Checkpointer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Behaviour {
    Good,
    Exits,
    /// Holds its port and never serves.
    Hangs,
    NoImage,
    /// An apiserver that is ready, and answers every client with a 401.
    Rejects,
    /// A scheduler that is ready and renews its Lease, and replaces no pod.
    Idles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Template {
    pub(super) app: App,
    pub(super) version: u32,
    pub(super) behaviour: Behaviour,
    pub(super) options: Options,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Options {
    pub(super) shares_port: bool,
    /// Its DaemonSet makes the new pod first, which has our readiness gate. An apiserver also has
    /// the `preStop` hook that `pivot` adds.
    pub(super) surges: bool,
    /// It binds its port before any poll of the runtime could see it start.
    pub(super) binds_at_once: bool,
    pub(super) pulls_always: bool,
    pub(super) has_init: bool,
    /// A second main container, which starts first and lives as long as the sandbox.
    pub(super) has_companion: bool,
    pub(super) is_deployment: bool,
    pub(super) on_pod_network: bool,
    /// It takes longer than the handover timeout to start, as its start-up probe allows.
    pub(super) is_slow: bool,
    /// The daemon cannot see whether its etcd is up.
    pub(super) hides_etcd: bool,
}

/// A Secret's value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Key {
    pub(super) secret_version: u32,
    pub(super) ruined: bool,
}

pub(super) const ROLE_LABEL: &str = "node-role.kubernetes.io/control-plane";

impl App {
    pub(super) const ALL: [Self; 4] =
        [Self::Apiserver, Self::Scheduler, Self::Agent, Self::Checkpointer];

    pub(super) fn name(self) -> &'static str {
        ["kube-apiserver", "kube-scheduler", "agent", "pod-checkpointer"][self as usize]
    }

    pub(super) fn with_port(port: u16) -> Self {
        if port == 6443 { Self::Apiserver } else { Self::Scheduler }
    }

    pub(super) fn of(id: &WorkloadId) -> Self {
        Self::named(&id.name)
    }

    pub(super) fn named(name: &str) -> Self {
        Self::ALL.into_iter().find(|app| app.name() == name).unwrap()
    }
}

impl Template {
    pub(super) fn workload(self) -> WorkloadId {
        let kind = if self.options.is_deployment { Kind::Deployment } else { Kind::DaemonSet };
        WorkloadId::new("kube-system", kind, self.app.name()).unwrap()
    }

    pub(super) fn image(self) -> String {
        let tag = if self.behaviour == Behaviour::NoImage { "absent" } else { "v" };
        format!("{}:{tag}{}", self.app.name(), self.version)
    }

    fn pod(self) -> Value {
        let sharing = format!("--permit-port-sharing={}", self.options.shares_port);
        let mut container = json!({
            "name": "main",
            "image": self.image(),
            "imagePullPolicy": if self.options.pulls_always { "Always" } else { "IfNotPresent" },
            "command": [self.app.name(), sharing],
            "args": [serde_json::to_string(&self).unwrap()],
        });
        let mut volume = None;
        if self.app != App::Checkpointer {
            container["volumeMounts"] = json!([{"name": "key", "mountPath": "/key"}]);
            volume = Some(json!({"name": "key", "secret": {"secretName": self.app.name()}}));
        }
        if self.app != App::Scheduler {
            container["readinessProbe"] = json!({"httpGet": {"port": 6443}});
        }
        if self.options.is_slow {
            container["startupProbe"] = json!({"tcpSocket": {"port": 6443}, "failureThreshold": 6});
        }
        let companion =
            self.options.has_companion.then(|| json!({"name": "companion", "image": "other"}));
        let containers: Vec<_> = [container].into_iter().chain(companion).collect();
        let owner = if self.options.is_deployment { "ReplicaSet" } else { "DaemonSet" };
        let init = self.options.has_init.then(|| json!({"name": "init", "image": self.image()}));
        json!({
            "metadata": {
                "name": "any",
                "namespace": "kube-system",
                "ownerReferences": [{"apiVersion": "apps/v1", "kind": owner, "name": self.app.name(), "uid": "", "controller": true}],
            },
            "spec": {
                "hostNetwork": !self.options.on_pod_network,
                "initContainers": init.as_slice(),
                "containers": containers,
                "volumes": volume.as_slice(),
            },
        })
    }

    pub(super) fn of_manifest(manifest: &Value) -> Self {
        serde_json::from_str(manifest["spec"]["containers"][0]["args"][0].as_str().unwrap())
            .unwrap()
    }

    /// As the API would serve a pod of it.
    pub(super) fn listed(self, name: &str, uid: &str, opts_in: bool) -> Value {
        let mut pod = self.pod();
        (pod["metadata"]["name"], pod["metadata"]["uid"]) = (name.into(), uid.into());
        pod["metadata"]["annotations"][keys::OPT_IN[0]] = opts_in.to_string().into();
        if self.options.surges {
            pod["spec"]["readinessGates"] = json!([{"conditionType": keys::SERVES_GATE}]);
        }
        if self.app != App::Checkpointer {
            pod["spec"]["nodeSelector"][ROLE_LABEL] = "".into();
        }
        pod
    }
}

impl Key {
    pub(super) fn secret(self) -> Value {
        json!({"data": {"key": STANDARD.encode(serde_json::to_vec(&self).unwrap())}})
    }
}
