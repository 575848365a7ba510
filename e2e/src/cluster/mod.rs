//! A cluster from kubeadm: masters that each run a real kubelet, containerd and runc.
//!
//! Objects are in `kube-system` unless they say otherwise.

mod api;
pub(crate) mod cgroup;
mod checkpointer;
mod container;
mod control;
mod evidence;
mod kubeadm;
mod kubelet;
mod load;
pub(crate) mod network;
mod node;
mod outage;
mod power;
mod self_host;
mod servers;
mod shutdown;
mod snapshot;

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};

pub(crate) use self::api::set_flag;
pub(crate) use self::checkpointer::{Status, Workload};
pub(crate) use self::container::{Container, Role};
use self::control::Comparison;
pub(crate) use self::kubeadm::{ETCD_DATA, KUBEADM_CONFIG, pod_network};
pub(crate) use self::load::{Place, Second, Tally};
pub(crate) use self::node::{Node, Service};
pub(crate) use self::self_host::push;
use self::servers::Server;
use crate::image::Image;
use crate::sandbox::Sandbox;
use crate::shell::Run;
use crate::{Options, wait};

pub(crate) const APISERVER: &str = "kube-apiserver";
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";
pub(crate) const WITH_LEASES: [&str; 2] = [SCHEDULER, CONTROLLER_MANAGER];
pub(crate) const CHECKPOINTER: &str = "pod-checkpointer";

pub(crate) const OPT_IN: &str = "checkpointer.alpha.coreos.com/checkpoint";
pub(crate) const ROLE_LABEL: &str = "node-role.kubernetes.io/control-plane";
pub(crate) const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub(crate) const STORE: &str = "/etc/kubernetes/checkpoints";

/// What a kubelet logs when it hears of pods from the API.
const POD_LIST: &str = r#""SyncLoop ADD" source="api""#;

/// What a cluster is like when a scenario gets it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Spec {
    pub(crate) start: Start,
    pub(crate) masters: u8,
    pub(crate) etcd: Etcd,
    pub(crate) pace: Pace,
    /// The run's version, unless given.
    pub(crate) kubernetes: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Start {
    /// kubeadm's static control plane. The checkpointer's image is there, but it is not installed.
    Static,
    /// The same, with the checkpointer installed and proven.
    Installed,
    /// The control plane is annotated DaemonSets, each proven and served by its parent.
    SelfHosted,
    /// The same, as `pivot` makes them: they share their ports, and surge.
    Pivoted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Etcd {
    /// A static pod on each master.
    Stacked,
    /// One process outside the nodes, which keeps its power.
    External,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pace {
    /// Short leases, grace periods and trials.
    Brisk,
    /// The defaults of kubeadm and of the checkpointer.
    Default,
}

impl Spec {
    pub(crate) fn new(start: Start) -> Self {
        Self { start, masters: 1, etcd: Etcd::Stacked, pace: Pace::Brisk, kubernetes: None }
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.start {
            Start::Static => "a static cluster",
            Start::Installed => "a static cluster with the checkpointer",
            Start::SelfHosted => "a self-hosted cluster",
            Start::Pivoted => "a pivoted cluster",
        };
        write!(f, "{kind} on {} master{}", self.masters, if self.masters == 1 { "" } else { "s" })?;
        f.write_str(if self.etcd == Etcd::External { ", with external etcd" } else { "" })
    }
}

pub(crate) struct Cluster {
    sandbox: Sandbox,
    spec: Spec,
    nodes: Vec<Node>,
    etcd: Server,
    load_balancer: Server,
    comparison: Mutex<Comparison>,
}

impl Cluster {
    /// Starts a cluster, works on it and removes it. A failure leaves evidence in the logs.
    pub(crate) fn with<T>(
        sandbox: &Sandbox,
        spec: Spec,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        fs::create_dir_all(sandbox.memory())?;
        fs::create_dir_all(sandbox.disks())?;
        cmd!("mount", "-t", "tmpfs", "none", sandbox.memory()).run()?;
        let cluster = Self {
            sandbox: sandbox.clone(),
            spec,
            nodes: (1..=spec.masters).map(|number| Node::new(number, sandbox)).collect(),
            etcd: Server::default(),
            load_balancer: Server::default(),
            comparison: Mutex::default(),
        };
        let result = cluster.keeping_pod_logs(|| {
            cluster.prepare()?;
            let value = work(&cluster)?;
            cluster.nodes.iter().try_for_each(Node::has_its_root).map(|()| value)
        });
        if result.is_err() || sandbox.options.keep_logs {
            cluster.collect_evidence();
        }
        let value = result?;
        cluster.shut_down()?;
        cmd!("umount", "--recursive", sandbox.memory()).run()?;
        Ok(value)
    }

    pub(crate) fn is_self_hosted(&self) -> bool {
        self.spec.start >= Start::SelfHosted
    }

    /// The first master.
    pub(crate) fn node(&self) -> &Node {
        &self.nodes[0]
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn kubernetes_version(&self) -> &str {
        self.spec.kubernetes.unwrap_or(&self.sandbox.options.kubernetes)
    }

    pub(crate) fn options(&self) -> &Options {
        &self.sandbox.options
    }

    /// The pod-checkpointer under test.
    pub(crate) fn binary(&self) -> &Path {
        &self.sandbox.options.binary
    }

    /// A folder outside the nodes, which ends with the cluster.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.sandbox.memory()
    }

    /// Puts an image on every node.
    pub(crate) fn import(&self, image: &Image) -> Result<()> {
        self.nodes.iter().try_for_each(|node| node.import(image))
    }

    /// Starts a cluster whose disks are in place, and waits until it can run pods.
    fn boot(&self) -> Result<()> {
        self.start_servers()?;
        self.nodes.iter().try_for_each(|node| node.power_on().map(drop))?;
        wait::until("every apiserver is ready", || {
            self.nodes.iter().try_for_each(Node::api_ready)
        })?;
        wait::quietly("the API is ready", || self.api_ready())
    }

    /// With each outage a kubelet waits longer, up to a minute, before it watches pods again.
    pub(crate) fn reset_back_offs(&self) -> Result<()> {
        for node in &self.nodes {
            let lists = || anyhow::Ok(node.read("/var/log/kubelet.log")?.matches(POD_LIST).count());
            let before = lists()?;
            node.restart(Service::Kubelet)?;
            wait::quietly("the kubelet has its pods", || {
                ensure!(lists()? > before, "its log does not say so");
                Ok(())
            })?;
        }
        self.wait_until_settled()
    }

    /// Stops everything, and loses nothing.
    fn shut_down(&self) -> Result<()> {
        for node in self.nodes.iter().filter(|node| node.is_on()) {
            node.sync()?;
            node.cut()?;
        }
        self.load_balancer.stop()?;
        self.etcd.stop()
    }
}

/// The path of a component's static pod.
pub(crate) fn manifest(component: &str) -> String {
    format!("{MANIFESTS}/{component}.yaml")
}
