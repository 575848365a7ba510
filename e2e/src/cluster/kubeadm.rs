//! Makes a static cluster from nothing, with kubeadm's certificates, kubeconfigs and manifests.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::node::OWN;
use super::{APISERVER, Cluster, MANIFESTS, Node, Pace, SCHEDULER, Service, network, servers};
use crate::image::{BUSYBOX, IDLE, Image, PAUSE};
use crate::install::CONTROL_PLANE;
use crate::shell::{self, Run};
use crate::wait;

/// The file that kubeadm was given on each node.
pub(crate) const CONFIG: &str = "/var/lib/e2e/kubeadm.yaml";

/// What all masters share. kubeadm makes the rest on each.
const AUTHORITIES: [&str; 6] =
    ["ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "sa.key", "sa.pub"];

impl Cluster {
    pub(super) fn create(&self) -> Result<()> {
        self.start_etcd()?;
        self.start_load_balancer()?;
        let mut images = Image::control_plane(self.kubernetes_version())?;
        images.extend([Image::busybox(BUSYBOX, IDLE)?, Image::busybox(PAUSE, IDLE)?]);
        for node in &self.nodes {
            node.format_disk()?;
            node.mount_disk()?;
            self.configure(node)?;
            node.power_on()?;
            images.iter().try_for_each(|image| node.import(image))?;
            for phase in ["certs all", "kubeconfig all", "control-plane all"] {
                node.kubeadm_init_phase(phase)?;
            }
            lay_out_kubelet_credential(node)?;
            node.start(Service::Kubelet)?;
        }
        self.write_kubeconfig()?;
        self.wait_for_api()?;
        // The first of these also gives admin.conf its rights.
        for phase in ["upload-config kubeadm", "bootstrap-token"] {
            self.node().kubeadm_init_phase(phase)?;
        }
        for node in &self.nodes {
            node.kubeadm_init_phase("mark-control-plane")?;
        }
        wait::until("the nodes are ready for pods", || {
            self.get("serviceaccount/default")?;
            self.get("configmap/kube-root-ca.crt")?;
            let taints = self.kubectl("get nodes -o jsonpath={.items[*].spec.taints}")?;
            ensure!(taints.trim().is_empty(), "{taints}");
            self.nodes.iter().try_for_each(Node::api_ready)
        })
    }

    /// Gives the scenario's kubectl a copy of the administrator's credential.
    pub(super) fn write_kubeconfig(&self) -> Result<()> {
        let mut config: Value =
            serde_saphyr::from_str(&self.node().read("/etc/kubernetes/admin.conf")?)?;
        config["contexts"][0]["context"]["namespace"] = "kube-system".into();
        shell::write(self.scratch().join(".kube/config"), config.to_string())
    }

    fn configure(&self, node: &Node) -> Result<()> {
        fs::create_dir_all(node.path(MANIFESTS))?;
        fs::create_dir_all(node.path(&format!("{OWN}/patches")))?;
        node.link_kubernetes(self.kubernetes_version())?;
        node.write(&format!("{OWN}/kubelet.stopped"), "")?;
        node.write(&format!("{OWN}/containerd.toml"), containerd_config())?;
        node.write(&format!("{OWN}/cni/10-e2e.conflist"), pod_network(node).to_string())?;
        node.write("/var/lib/kubelet/config.yaml", kubelet_config().to_string())?;
        node.write(CONFIG, self.kubeadm_config(node))?;
        if self.spec.pace == Pace::Brisk {
            for component in CONTROL_PLANE {
                node.write(
                    &format!("{OWN}/patches/{component}.json"),
                    brisk_patch(component, self.kubernetes_version()).to_string(),
                )?;
            }
        }
        if node.number > 1 {
            for file in AUTHORITIES.map(|file| format!("/etc/kubernetes/pki/{file}")) {
                node.write(&file, self.node().read(&file)?)?;
            }
        }
        Ok(())
    }

    fn kubeadm_config(&self, node: &Node) -> String {
        let old = self.kubernetes_version().starts_with("1.30.");
        let api_version = if old { "kubeadm.k8s.io/v1beta3" } else { "kubeadm.k8s.io/v1beta4" };
        let flags = |flags: &[(&str, &str)]| -> Value {
            if old {
                flags.iter().copied().collect()
            } else {
                flags.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
            }
        };
        // Long enough to outlast a handover of the apiserver, and no longer.
        let lease: &[_] = match self.spec.pace {
            Pace::Default => &[],
            Pace::Brisk => &[
                ("leader-elect-lease-duration", "7s"),
                ("leader-elect-renew-deadline", "6s"),
                ("leader-elect-retry-period", "1s"),
            ],
        };
        // The usual folder is under the machine's own /usr.
        let plugins = [("flex-volume-plugin-dir", "/var/lib/kubelet/volume-plugins")];
        let init = json!({
            "apiVersion": api_version,
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": node.address()},
            "nodeRegistration": {
                "name": node.name,
                "criSocket": "unix:///run/containerd/containerd.sock",
                "taints": [],
            },
            "patches": {"directory": format!("{OWN}/patches")},
        });
        let cluster = json!({
            "apiVersion": api_version,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": format!("v{}", self.kubernetes_version()),
            "imageRepository": "localhost",
            "controlPlaneEndpoint": format!("{}:6443", self.address()),
            "etcd": {"external": {"endpoints": [servers::etcd_url()]}},
            "networking": {"serviceSubnet": "198.51.100.0/24"},
            "apiServer": {"certSANs": (1..=self.spec.masters).flat_map(network::addresses).collect::<Vec<_>>()},
            "controllerManager": {"extraArgs": flags(&[lease, &plugins].concat())},
            "scheduler": {"extraArgs": flags(lease)},
        });
        format!("---\n{init}\n---\n{cluster}\n")
    }
}

impl Node {
    pub(crate) fn kubeadm_init_phase(&self, phase: &str) -> Result<()> {
        self.command("kubeadm")
            .words(&format!("init phase {phase} --config {CONFIG}"))
            .run()
            .map(drop)
    }
}

/// An apiserver drains for all of its grace period, and kubeadm's first probe comes after 10 s.
fn brisk_patch(component: &str, kubernetes: &str) -> Value {
    let probe = json!({"initialDelaySeconds": 1, "periodSeconds": 1, "failureThreshold": 240});
    let mut container = json!({"name": component, "startupProbe": probe});
    // After an outage its /readyz waits out a back-off that is longer than the short handover
    // timeout. In 1.30 it has no readiness probe.
    if component == SCHEDULER && !kubernetes.starts_with("1.30.") {
        container["readinessProbe"] = json!({"httpGet": {"path": "/livez"}});
    }
    json!({"spec": {
        "terminationGracePeriodSeconds": if component == APISERVER { 3 } else { 30 },
        "containers": [container],
    }})
}

/// As `kubeadm init` leaves it: the kubeconfig names a link to the current certificate.
fn lay_out_kubelet_credential(node: &Node) -> Result<()> {
    let (kubeconfig, pki) = ("/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/pki");
    let mut config: Value = serde_saphyr::from_str(&node.read(kubeconfig)?)?;
    let user = &mut config["users"][0]["user"];
    let decode = |field: &str| -> Result<Vec<u8>> {
        Ok(BASE64_STANDARD
            .decode(user[field].as_str().context("no credential in kubelet.conf")?)?)
    };
    let pem = [decode("client-certificate-data")?, decode("client-key-data")?].concat();
    let (first, current) =
        (format!("{pki}/kubelet-client-1.pem"), format!("{pki}/kubelet-client-current.pem"));
    node.write(&first, pem)?;
    symlink(first, node.path(&current))?;
    *user = json!({"client-certificate": current, "client-key": current});
    node.write(kubeconfig, serde_saphyr::to_string(&config)?)
}

fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "staticPodPath": MANIFESTS,
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/pki/ca.crt"}},
        "rotateCertificates": true,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        "makeIPTablesUtilChains": false,
        // The machine's swap, free space and limits are not the node's business.
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "localStorageCapacityIsolation": false,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    })
}

fn containerd_config() -> String {
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{OWN}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
# Into each bundle, where the harness tells a parent from a checkpoint.
pod_annotations = ["kubernetes.io/*", "pod-checkpointer/*"]
"#
    )
}

fn pod_network(node: &Node) -> Value {
    let subnet = format!("203.0.113.{}/26", node.number * 64);
    let addresses =
        json!({"type": "host-local", "subnet": subnet, "dataDir": "/run/cni-addresses"});
    json!({"cniVersion": "0.4.0", "name": "e2e", "plugins": [{"type": "ptp", "ipam": addresses}]})
}
