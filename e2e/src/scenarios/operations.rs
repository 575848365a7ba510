//! What operators do, to a static control plane and to a self-hosted one. Ours must end no worse.

use std::fs;

use anyhow::{Result, ensure};

use super::{Scenario, changes};
use crate::cluster::{Cluster, ETCD_DATA, KUBEADM_CONFIG, ROLE_LABEL, Service, Start};
use crate::shell::Run;
use crate::wait;

pub(super) fn scenarios() -> Vec<Scenario> {
    let scenario = |name, run| Scenario::new(name, Start::SelfHosted, run).beside_control().soak();
    vec![
        scenario("operations_label", label),
        scenario("operations_taint", taint),
        scenario("operations_drain", drain),
        scenario("operations_delete_node", delete_node),
        scenario("operations_delete_daemon_sets", delete_daemon_sets),
        scenario("operations_rename", rename),
        scenario("operations_readdress", readdress),
        scenario("operations_reset", reset),
        scenario("operations_older_etcd", older_etcd),
    ]
}

/// Makes a change and undoes it: once as it is, and once with a power cut in between.
fn endure(
    cluster: &Cluster,
    change: impl Fn() -> Result<()>,
    undo: impl Fn() -> Result<()>,
) -> Result<()> {
    for has_reboot in [false, true] {
        change()?;
        if has_reboot {
            cluster.node().power_cycle()?;
        }
        // Long enough for any rule that lets go of a checkpoint to have begun.
        std::thread::sleep(cluster.pace().grace_period() * 3);
        cluster.compare(if has_reboot { "after a boot" } else { "after the change" })?;
        undo()?;
        cluster.compare("once it is undone")?;
        cluster.wait_until_recovered()?;
    }
    Ok(())
}

fn endure_commands(cluster: &Cluster, change: &str, undo: &str) -> Result<()> {
    endure(cluster, || cluster.insist(change), || cluster.insist(undo))
}

fn label(cluster: &Cluster) -> Result<()> {
    let label = format!("label node/n1 {ROLE_LABEL}");
    endure_commands(cluster, &format!("{label}-"), &format!("{label}="))
}

fn taint(cluster: &Cluster) -> Result<()> {
    let taint = "taint node n1 maintenance=true:NoExecute";
    endure_commands(cluster, taint, &format!("{taint}-"))
}

/// A drain cordons first.
fn drain(cluster: &Cluster) -> Result<()> {
    let drain = "drain n1 --ignore-daemonsets --force --request-timeout=0";
    endure_commands(cluster, drain, "uncordon n1")
}

/// A kubelet registers its Node only as it starts.
fn delete_node(cluster: &Cluster) -> Result<()> {
    let register = || {
        cluster.node().restart(Service::Kubelet)?;
        cluster.insist(&format!("label node/n1 {ROLE_LABEL}="))
    };
    endure(cluster, || cluster.insist("delete node/n1"), register)
}

/// All of them: on a self-hosted cluster, the control plane and the checkpointer too.
fn delete_daemon_sets(cluster: &Cluster) -> Result<()> {
    let names = cluster.kubectl("get daemonsets -o name")?;
    let all = names.lines().map(|name| cluster.definition(name)).collect::<Result<Vec<_>>>()?;
    // One request, since the apiserver may be gone before a second.
    let delete = "delete --raw /apis/apps/v1/namespaces/kube-system/daemonsets";
    let create = || wait::until("they are created again", || cluster.apply(&all));
    endure(cluster, || cluster.insist(delete), create)
}

/// The kubelet gets another name and a certificate for it. The operator then replaces the Node.
fn rename(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    for (old, new, has_reboot) in [("n1", "second", false), ("second", "third", true)] {
        let identity = format!("--org system:nodes --client-name system:node:{new}");
        let kubeconfig =
            node.kubeadm(&format!("kubeconfig user --config {KUBEADM_CONFIG} {identity}"))?;
        node.stop(Service::Kubelet)?;
        node.sh("rm -f /var/lib/kubelet/pki/kubelet-client-*")?;
        node.write("/etc/kubernetes/kubelet.conf", kubeconfig)?;
        node.add_kubelet_flag(&format!("--hostname-override={new}"))?;
        node.start(Service::Kubelet)?;
        if has_reboot {
            node.power_cycle()?;
        }
        cluster.insist(&format!("get node/{new}"))?;
        cluster.insist(&format!("delete node/{old} --ignore-not-found"))?;
        cluster.compare("under the new name")?;
        cluster.insist(&format!("label node/{new} {ROLE_LABEL}="))?;
        cluster.compare("with its label")?;
        cluster.wait_until_recovered()?;
    }
    Ok(())
}

fn readdress(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    node.power_off()?;
    node.move_to_spare_address()?;
    node.power_on()?;
    cluster.compare("on the new address")?;
    cluster.wait_until_recovered()
}

/// Nothing of the old cluster may come back in the new one, even once the checkpointer does.
fn reset(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    node.stop(Service::Kubelet)?;
    node.kubeadm("reset --force --skip-phases preflight")?;
    node.sh(&format!("rm -rf {ETCD_DATA}"))?;
    node.enable(Service::Kubelet)?;
    cluster.make_master(node)?;
    node.sync()?;
    node.has_only_kubeadms_manifests()?;
    cluster.compare("as a new cluster")?;
    if cluster.is_self_hosted() {
        cluster.install_checkpointer()?;
        cluster.wait_until_recovered()?;
        ensure!(node.status()?.workloads.len() == 1, "{:?}", node.status()?);
    }
    node.power_cycle()?;
    cluster.compare("after a boot")?;
    cluster.wait_until_recovered()
}

/// The snapshot is from before a rollout, so it has pods that the node has seen deleted.
fn older_etcd(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let (data, backup) = (node.path(ETCD_DATA), node.path("/etc/kubernetes/etcd-backup"));
    node.power_off()?;
    cmd!("cp", "--archive", data, backup).run()?;
    node.sync()?;
    node.power_on()?;
    cluster.wait_until_recovered()?;
    if cluster.is_self_hosted() {
        changes::good_flag(cluster, "--v=2")?;
        cluster.wait_until_settled()?;
    }
    node.power_off()?;
    fs::remove_dir_all(&data)?;
    fs::rename(backup, data)?;
    node.power_on()?;
    cluster.compare("on the older data")?;
    cluster.wait_until_recovered()
}
