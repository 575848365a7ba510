//! Makes a static cluster from nothing, with `kubeadm init` and `kubeadm join --control-plane`.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::node::OWN;
use super::{APISERVER, Cluster, Etcd, MANIFESTS, Node, Pace, ROLE_LABEL, network, servers};
use crate::image::{self, Image, PAUSE};
use crate::shell::{self, Run};
use crate::wait;

/// The file that kubeadm was given on each node.
pub(crate) const KUBEADM_CONFIG: &str = "/var/lib/e2e/kubeadm.yaml";
/// A stacked etcd keeps its data on the disk that loses power.
pub(crate) const ETCD_DATA: &str = "/etc/kubernetes/etcd";

const SOCKET: &str = "unix:///run/containerd/containerd.sock";
const TOKEN: &str = "abcdef.0123456789abcdef";

impl Cluster {
    pub(super) fn create(&self) -> Result<()> {
        self.start_servers()?;
        for node in &self.nodes {
            node.format_disk()?;
            node.mount_disk()?;
            self.configure(node)?;
            node.power_on()?;
            self.import_images(node)?;
            self.make_master(node)?;
        }
        wait::until("the nodes are ready for pods", || {
            self.get("serviceaccount/default")?;
            self.get("configmap/kube-root-ca.crt")?;
            let taints = self.kubectl("get nodes -o jsonpath={.items[*].spec.taints[*].key}")?;
            ensure!(taints.split(' ').all(|taint| taint == ROLE_LABEL), "{taints}");
            self.nodes.iter().try_for_each(|node| node.api_ready().and(node.service_answers()))
        })
    }

    /// The node comes back with a fresh system: its programs and images, and nothing of kubeadm's.
    pub(crate) fn replace_disk(&self, node: &Node) -> Result<()> {
        node.power_off()?;
        node.unmount_disk()?;
        node.format_disk()?;
        node.mount_disk()?;
        for folder in ["/var/lib/kubelet", "/var/lib/containerd"] {
            fs::remove_dir_all(node.path(folder))?;
        }
        wait::note(format!("{} has a new disk", node.name));
        node.power_on()?;
        self.import_images(node)?;
        self.import_checkpointer_on(node)
    }

    fn import_images(&self, node: &Node) -> Result<()> {
        Image::of_a_master(self.kubernetes_version())?
            .iter()
            .try_for_each(|image| node.import(image))
    }

    /// The first node begins a cluster, and the others join it. The preflight checks are about
    /// the machine, and there is no image of CoreDNS.
    pub(crate) fn make_master(&self, node: &Node) -> Result<()> {
        if node.number == 1 {
            let skip = "--skip-phases preflight,addon/coredns";
            node.kubeadm(&format!("init --config {KUBEADM_CONFIG} --upload-certs {skip}"))?;
            self.write_kubeconfig()
        } else {
            node.kubeadm(&format!("join --config {KUBEADM_CONFIG} --skip-phases preflight"))
                .map(drop)
        }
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
        node.write(&format!("{OWN}/containerd.toml"), containerd_config())?;
        node.write(&format!("{OWN}/cni/10-e2e.conflist"), pod_network(node.number).to_string())?;
        let documents = self.kubeadm_config(node).into_iter().map(|it| format!("---\n{it}\n"));
        node.write(KUBEADM_CONFIG, documents.collect::<String>())?;
        if self.is_brisk() {
            // An apiserver drains for all of its grace period.
            let patch = json!({"spec": {"terminationGracePeriodSeconds": 3}});
            node.write(&format!("{OWN}/patches/{APISERVER}.json"), patch.to_string())?;
        }
        Ok(())
    }

    fn kubeadm_config(&self, node: &Node) -> Vec<Value> {
        let endpoint = json!({"advertiseAddress": node.address()});
        let certificate_key = "0".repeat(64);
        let mut own = json!({
            "apiVersion": self.kubeadm_api(),
            "nodeRegistration": {"name": node.name, "criSocket": SOCKET},
            "patches": {"directory": format!("{OWN}/patches")},
        });
        if node.number == 1 {
            own["kind"] = "InitConfiguration".into();
            own["localAPIEndpoint"] = endpoint;
            own["bootstrapTokens"] = json!([{"token": TOKEN, "ttl": "0s"}]);
            own["certificateKey"] = certificate_key.into();
            return vec![own, self.cluster_config(), kubelet_config(), kube_proxy_config()];
        }
        own["kind"] = "JoinConfiguration".into();
        own["controlPlane"] =
            json!({"localAPIEndpoint": endpoint, "certificateKey": certificate_key});
        own["discovery"]["bootstrapToken"] = json!({
            "apiServerEndpoint": format!("{}:6443", self.address()),
            "token": TOKEN,
            "unsafeSkipCAVerification": true,
        });
        vec![own]
    }

    fn kubeadm_api(&self) -> &'static str {
        let is_old = self.kubernetes_version().starts_with("1.30.");
        if is_old { "kubeadm.k8s.io/v1beta3" } else { "kubeadm.k8s.io/v1beta4" }
    }

    fn cluster_config(&self) -> Value {
        let flags = |flags: &[(&str, &str)]| -> Value {
            if self.kubeadm_api().ends_with("v1beta3") {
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
        let etcd = match self.spec.etcd {
            Etcd::Stacked => json!({"local": {"dataDir": ETCD_DATA, "imageTag": image::ETCD_TAG}}),
            Etcd::External => json!({"external": {"endpoints": [servers::etcd_url()]}}),
        };
        json!({
            "apiVersion": self.kubeadm_api(),
            "kind": "ClusterConfiguration",
            "kubernetesVersion": format!("v{}", self.kubernetes_version()),
            "imageRepository": "localhost",
            "controlPlaneEndpoint": format!("{}:6443", self.address()),
            "etcd": etcd,
            "networking": {"serviceSubnet": network::SERVICES},
            "apiServer": {"certSANs": (1..=self.spec.masters).flat_map(network::addresses).collect::<Vec<_>>()},
            "controllerManager": {"extraArgs": flags(&[lease, &plugins].concat())},
            "scheduler": {"extraArgs": flags(lease)},
        })
    }
}

impl Node {
    /// It finds no other program, or it would take the machine's `systemctl` for the node's.
    pub(crate) fn kubeadm(&self, words: &str) -> Result<String> {
        let path = format!("PATH={OWN}/kubernetes");
        let output = self.command("env").args([&path, "kubeadm"]).words(words).run()?;
        wait::note(format!("{}$ kubeadm {words:.50}", self.name));
        Ok(output)
    }

    pub(crate) fn kubeadm_init_phase(&self, phase: &str) -> Result<()> {
        self.kubeadm(&format!("init phase {phase} --config {KUBEADM_CONFIG}")).map(drop)
    }
}

fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "cgroupfs",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        // The machine's swap, free space and limits are not the node's business.
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "localStorageCapacityIsolation": false,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    })
}

/// With these zeros, kube-proxy writes no setting that is the whole machine's.
fn kube_proxy_config() -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "min": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        "iptables": {"localhostNodePorts": false},
    })
}

/// Version 2 of the format, which containerd 1 and 2 both read.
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

pub(crate) fn pod_network(node: u8) -> Value {
    let addresses = json!({
        "type": "host-local",
        "subnet": network::pods(node),
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/cni-addresses",
    });
    json!({"cniVersion": "0.4.0", "name": "e2e", "plugins": [{"type": "ptp", "ipam": addresses}]})
}
