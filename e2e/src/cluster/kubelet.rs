//! A kubelet's settings, in the files that kubeadm wrote. Each counts from its next start.

use anyhow::Result;
use serde_json::Value;

use super::{Node, Service};

const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";

impl Node {
    /// Of two flags with one name, the later counts.
    pub(crate) fn add_kubelet_flag(&self, flag: &str) -> Result<()> {
        let flags = self.read(FLAGS)?;
        self.write(FLAGS, format!("{} {flag}\"\n", flags.trim_end().trim_end_matches('"')))
    }

    pub(crate) fn configure_kubelet(&self, field: &str, value: impl Into<Value>) -> Result<()> {
        let mut config: Value = serde_saphyr::from_str(&self.read(CONFIG)?)?;
        config[field] = value.into();
        self.write(CONFIG, config.to_string())
    }

    /// Restarts it too.
    pub(crate) fn point_kubelet_at(&self, address: &str) -> Result<()> {
        // `kubeadm init` and `kubeadm join` name the cluster differently.
        let server = format!("server: https://{address}:6443");
        self.sh(&format!("sed -i 's|server: .*|{server}|' /etc/kubernetes/kubelet.conf"))?;
        self.sync()?;
        self.restart(Service::Kubelet)
    }
}
