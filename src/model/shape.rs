//! What must run, and what must answer, for a pod to serve.

use std::time::Duration;

use serde_json::Value;

use crate::model::{Component, Endpoint, Probe, Sharing, component_port, keys, node_address, pod};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Shape {
    pub(crate) containers: Vec<ContainerShape>,
    /// Two copies on the host's network want the same ports.
    pub(crate) host_network: bool,
    /// The component that it runs on the host's network, with its port.
    pub(crate) component_port: Option<(Component, u16)>,
    /// That component's, unless it listens on every address.
    pub(crate) bind_address: Option<String>,
    pub(crate) sharing: Sharing,
    /// An image that is present then says nothing of whether the pod can start.
    pub(crate) pulls_always: bool,
    /// How long its start-up probes may fail before the kubelet gives up.
    pub(crate) start_up_budget: Duration,
    /// What is left of it after a `preStop` sleep, which the daemon leaves out when it stops a pod.
    pub(crate) termination_grace: Duration,
    pub(crate) image_volumes: Vec<String>,
    /// It names pull secrets, and does not say that it can do without them.
    pub(crate) needs_pull_secret: bool,
    /// A variable has the node's address as the pod's.
    pub(crate) reads_pod_ip: bool,
    /// A second copy could spoil what it keeps there.
    pub(crate) writes_to_host: bool,
    pub(crate) priority: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ContainerShape {
    pub(crate) name: String,
    pub(crate) kind: ContainerKind,
    pub(crate) image: String,
    pub(crate) probe: Option<Probe>,
    pub(crate) is_component: bool,
    /// Where it listens, if it is an apiserver.
    pub(crate) apiserver: Option<Endpoint>,
    pub(crate) reads_host_ip: bool,
    /// Its own, or its pod's.
    pub(crate) has_memory_limit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContainerKind {
    Init,
    Sidecar,
    Main,
}

impl Shape {
    pub(crate) fn of(pod: &Value) -> Self {
        let (spec, sharing) = (&pod["spec"], Sharing::of(pod));
        let init = pod::items(&spec["initContainers"]).map(|container| {
            let is_sidecar = pod::is_sidecar(container);
            (container, if is_sidecar { ContainerKind::Sidecar } else { ContainerKind::Init })
        });
        let main =
            pod::items(&spec["containers"]).map(|container| (container, ContainerKind::Main));
        let containers = init.chain(main).map(|(container, kind)| ContainerShape {
            name: pod::text(&container["name"]).to_owned(),
            kind,
            image: pod::text(&container["image"]).to_owned(),
            probe: Probe::of(container, endpoint(container), sharing == Sharing::Permitted),
            is_component: component_port(container).is_some(),
            apiserver: apiserver(container),
            reads_host_ip: node_address::is_read(container, &node_address::HOST_FIELDS),
            has_memory_limit: [container, spec]
                .iter()
                .any(|it| !it["resources"]["limits"]["memory"].is_null()),
        });
        let image_volumes = pod::items(&spec["volumes"])
            .filter_map(|volume| volume["image"]["reference"].as_str().map(str::to_owned));
        let host_network = spec["hostNetwork"] == true;
        Self {
            containers: containers.collect(),
            host_network,
            component_port: pod::containers(pod).find_map(component_port).filter(|_| host_network),
            bind_address: pod::containers(pod)
                .find_map(|container| endpoint(container)?.1.host)
                .filter(|host| !matches!(host.as_str(), "0.0.0.0" | "::")),
            sharing,
            pulls_always: pod::containers(pod).any(|c| c["imagePullPolicy"] == "Always"),
            start_up_budget: pod::containers(pod)
                .map(start_up_budget)
                .fold(Duration::ZERO, Duration::saturating_add),
            termination_grace: termination_grace(pod),
            image_volumes: image_volumes.collect(),
            needs_pull_secret: pod::items(&spec["imagePullSecrets"]).len() > 0
                && !pod::annotation(pod, keys::PULL_SECRETS_OPTIONAL).is_some_and(pod::is_true),
            reads_pod_ip: host_network
                && pod::containers(pod)
                    .any(|c| node_address::is_read(c, &node_address::POD_FIELDS)),
            writes_to_host: writes_to_host(pod),
            priority: spec["priority"].as_i64().unwrap_or_default(),
        }
    }

    pub(crate) fn shares_port(&self) -> bool {
        !matches!(self.sharing, Sharing::NotPermitted | Sharing::NoLeaderElection)
    }

    /// Its port, if connections could be steered on it.
    pub(crate) fn shared_port(&self) -> Option<u16> {
        self.component_port.filter(|_| self.sharing == Sharing::Permitted).map(|(_, port)| port)
    }

    pub(crate) fn of_kind(&self, kind: ContainerKind) -> impl Iterator<Item = &ContainerShape> {
        self.containers.iter().filter(move |container| container.kind == kind)
    }

    pub(crate) fn long_running(&self) -> impl Iterator<Item = &ContainerShape> {
        self.containers.iter().filter(|container| container.kind != ContainerKind::Init)
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &str> {
        let containers = self.containers.iter().map(|container| &container.image);
        containers.chain(&self.image_volumes).map(String::as_str)
    }

    pub(crate) fn reads_node_address(&self) -> bool {
        self.reads_pod_ip || self.containers.iter().any(|container| container.reads_host_ip)
    }

    pub(crate) fn has_probe(&self) -> bool {
        self.long_running().any(|container| container.probe.is_some())
    }
}

/// A pod's `terminationGracePeriodSeconds`, unless it says otherwise.
pub(crate) const DEFAULT_GRACE: u64 = 30;

fn endpoint(container: &Value) -> Option<(Component, Endpoint)> {
    let (component, port) = component_port(container)?;
    let host = pod::flag(container, "bind-address").map(str::to_owned);
    Some((component, Endpoint { host, port }))
}

fn apiserver(container: &Value) -> Option<Endpoint> {
    endpoint(container).filter(|(it, _)| *it == Component::Apiserver).map(|(_, endpoint)| endpoint)
}

fn termination_grace(pod: &Value) -> Duration {
    let sleep = |container: &Value| container["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64();
    let slept = pod::containers(pod).filter_map(sleep).max().unwrap_or_default();
    let grace = pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(DEFAULT_GRACE);
    Duration::from_secs(grace.saturating_sub(slept))
}

fn writes_to_host(pod: &Value) -> bool {
    let mounts = pod::containers(pod).flat_map(|container| pod::items(&container["volumeMounts"]));
    mounts.filter(|mount| mount["readOnly"] != true).any(|mount| {
        let mut volumes = pod::items(&pod["spec"]["volumes"]);
        volumes.any(|volume| volume["name"] == mount["name"] && volume["hostPath"].is_object())
    })
}

fn start_up_budget(container: &Value) -> Duration {
    let Some(probe) = container["startupProbe"].as_object() else { return Duration::ZERO };
    let field = |name, default| probe.get(name).and_then(Value::as_u64).unwrap_or(default);
    let failing = field("failureThreshold", 3).saturating_mul(field("periodSeconds", 10));
    Duration::from_secs(failing.saturating_add(field("initialDelaySeconds", 0)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_component_is_known_by_its_program_and_not_by_its_label() {
        let port = |host_network: bool, command: &str| {
            let containers = json!([{"command": command.split(' ').collect::<Vec<_>>()}]);
            let spec = json!({"hostNetwork": host_network, "containers": containers});
            let metadata = json!({"labels": {"component": "kube-scheduler"}});
            Shape::of(&json!({"metadata": metadata, "spec": spec})).component_port
        };
        let scheduler = |port| Some((Component::Scheduler, port));
        assert_eq!(port(true, "/bin/kube-scheduler"), scheduler(10259));
        assert_eq!(
            port(true, "l __launch f hyperkube kube-scheduler --secure-port=1"),
            scheduler(1)
        );
        assert_eq!(port(false, "kube-scheduler"), None);
        assert_eq!(port(true, "exporter --of kube-scheduler"), None);
    }

    #[test]
    fn a_pod_may_say_that_it_can_do_without_its_pull_secrets() {
        let mut pod = json!({"spec": {"imagePullSecrets": [{"name": "registry"}]}});
        assert!(Shape::of(&pod).needs_pull_secret);
        pod["metadata"]["annotations"][keys::PULL_SECRETS_OPTIONAL] = "true".into();
        assert!(!Shape::of(&pod).needs_pull_secret);
    }

    #[test]
    fn the_time_to_start_is_what_the_kubelet_would_give() {
        let probes = [json!({}), json!({"initialDelaySeconds": 10, "failureThreshold": 24})];
        for (probe, seconds) in probes.into_iter().zip([30, 250]).chain([(Value::Null, 0)]) {
            let pod = json!({"spec": {"containers": [{"startupProbe": probe}]}});
            assert_eq!(Shape::of(&pod).start_up_budget.as_secs(), seconds);
        }
    }
}
