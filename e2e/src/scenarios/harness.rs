//! The faults that other scenarios rely on are real, with no checkpointer in the way.

use anyhow::{Result, ensure};

use super::{Scenario, sample};
use crate::cluster::{APISERVER, Cluster, Role, Service, Start};
use crate::image::{IDLE, Image};
use crate::wait;

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("harness_power_cut", Start::Static, power_cut).tidy(),
        Scenario::new("harness_services", Start::Static, services).external_etcd().soak(),
        Scenario::new("harness_three_masters", Start::Static, three_masters).three_masters().soak(),
        Scenario::new("harness_upgrade", Start::Static, upgrade)
            .upgrading("1.33.4", "1.34.3")
            .soak(),
    ]
}

fn power_cut(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let before = node.only(APISERVER, Role::Static)?;
    let outage = cluster.watch_api();
    node.write("/etc/kubernetes/synced", "kept")?;
    node.sh("echo lost > /etc/kubernetes/unsynced")?;
    node.power_off()?;
    ensure!(cluster.api_ready().is_err(), "the API answers with the power off");
    ensure!(node.read("/etc/kubernetes/synced")? == "kept");
    ensure!(node.read("/etc/kubernetes/unsynced").unwrap_or_default().is_empty());
    node.remove("/etc/kubernetes/synced")?;

    node.power_on()?;
    cluster.wait_for_api()?;
    ensure!(node.only(APISERVER, Role::Static)?.id != before.id);
    wait::until("kube-proxy has written its rules again", || node.service_answers())?;
    ensure!(!outage.stop()?.total().is_zero(), "the sampler missed the outage");
    Ok(())
}

fn services(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    sample::create(cluster, "sample", "one")?;
    let parent = node.wait_for("sample", Role::Parent)?;
    ensure!(parent.read(sample::SECRET_FILE)? == "one");

    node.stop(Service::Kubelet)?;
    node.stop(Service::Containerd)?;
    ensure!(node.remove_image("any").is_err(), "containerd answers though it is stopped");
    node.start(Service::Containerd)?;
    ensure!(node.only("sample", Role::Parent)?.id == parent.id);
    node.kill(&parent)?;
    node.wait_for_none("sample")?;
    node.start(Service::Kubelet)?;
    node.wait_for("sample", Role::Parent)?;

    cluster.import(&Image::busybox("localhost/spare:1", IDLE)?)?;
    ensure!(node.sh("ctr images list")?.contains("localhost/spare:1"));
    node.remove_image("localhost/spare:1")?;
    ensure!(!node.sh("ctr images list")?.contains("localhost/spare:1"));

    cluster.stop_etcd()?;
    cluster.wait_for_no_api()?;
    cluster.start_etcd()?;
    cluster.wait_for_api()?;

    node.power_off()?;
    node.move_to_spare_address()?;
    node.power_on()?;
    cluster.wait_for_api()?;
    wait::until("the node reports its new address", || {
        let reported = &cluster.get("node/n1")?["status"]["addresses"][0]["address"];
        ensure!(*reported == node.address(), "it reports {reported}");
        Ok(())
    })
}

fn three_masters(cluster: &Cluster) -> Result<()> {
    let [first, second, third] = cluster.nodes() else { anyhow::bail!("not three masters") };
    first.power_off()?;
    ensure!(first.api_ready().is_err());
    wait::until("two of three members serve", || third.api_ready().and(cluster.api_ready()))?;
    second.partition()?;
    ensure!(second.api_ready().is_err());
    cluster.wait_for_no_api()?;
    second.rejoin()?;
    first.power_on()?;
    wait::until("every master answers", || first.api_ready().and(second.api_ready()))
}

fn upgrade(cluster: &Cluster) -> Result<()> {
    cluster.node().install("1.34.3")?;
    cluster.node().restart(Service::Kubelet)?;
    wait::until("the node reports the new kubelet", || {
        let reported = &cluster.get("node/n1")?["status"]["nodeInfo"]["kubeletVersion"];
        ensure!(*reported == "v1.34.3", "it reports {reported}");
        Ok(())
    })
}
