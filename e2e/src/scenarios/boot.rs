//! What a boot needs besides the store: an address, a way to the API, and images.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Scenario, pivot, sample};
use crate::cluster::{CHECKPOINTER, Cluster, Node, Service, Start};
use crate::image::{BUSYBOX, IDLE, Image, PAUSE};
use crate::wait;

const AGENT: &str = "agent";
const COLLECTING: &str = "Attempting to delete unused images";

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("boot_sandbox_image", Start::Installed, sandbox_image).tidy(),
        Scenario::new("boot_floating_address", Start::Installed, floating_address).soak(),
        Scenario::new("boot_image_collection", Start::Installed, image_collection).soak(),
        Scenario::new("boot_holds_move", Start::Installed, holds_move).soak(),
        Scenario::new("boot_external_cloud", Start::SelfHosted, external_cloud)
            .beside_control()
            .soak(),
    ]
}

/// With no `--node-ip`, such a kubelet learns the node's address only from the API.
fn external_cloud(cluster: &Cluster) -> Result<()> {
    cluster.node().add_kubelet_flag("--cloud-provider=external")?;
    cluster.node().power_cycle()?;
    cluster.compare("after a boot")?;
    cluster.wait_until_recovered()
}

/// A pod raises the kubelet's address of the API once it has reached the API, as kube-vip does.
fn floating_address(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let address = node.spare_address();
    let raise = format!("ip address add {address}/32 dev eth0");
    node.sh(&raise)?;
    node.point_kubelet_at(&address)?;
    let reach = "nc -w 1 $KUBERNETES_SERVICE_HOST $KUBERNETES_SERVICE_PORT </dev/null";
    sample::create_daemon_set(cluster, AGENT, |spec| {
        let container = &mut spec["containers"][0];
        container["command"][2] =
            format!("until {reach}; do sleep 1; done; {raise}; {IDLE}").into();
        container["securityContext"] = json!({"capabilities": {"add": ["NET_ADMIN"]}});
    })?;
    cluster.wait_until_at_rest()?;
    node.power_cycle()?;
    wait::until("the address is raised", || {
        node.sh(&format!("curl -fsk --max-time 1 https://{address}:6443/readyz"))
    })?;
    cluster.wait_until_settled()
}

fn sandbox_image(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    wait_until_held(node)?;
    node.remove_image(PAUSE)?;
    node.wait_until_unsafe("SandboxImageMissing")?;
    pivot::refused(node, "pivot", PAUSE)?;
    // The two are one image.
    [PAUSE, BUSYBOX].iter().try_for_each(|name| node.import(&Image::busybox(name, IDLE)?))?;
    cluster.wait_until_settled()
}

fn image_collection(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let [first, second, third] = [1, 2, 3].map(|version| format!("localhost/{AGENT}:{version}"));
    let roll_out = |image: &str| {
        import(node, image)?;
        let before = node.workload(AGENT)?.last_known_good;
        cluster.roll_out(AGENT, |container| container["image"] = image.into())?;
        node.wait_for_status(AGENT, "is proven anew", |w| w.last_known_good != before)?;
        wait_until_held(node)
    };
    import(node, &first)?;
    sample::create_daemon_set(cluster, AGENT, |spec| {
        spec["containers"][0]["image"] = first.as_str().into();
        spec["priorityClassName"] = "system-node-critical".into();
    })?;
    roll_out(&second)?;
    node.power_cycle()?;
    cluster.wait_until_settled()?;
    import(node, "localhost/unused:1")?;
    collect(node, "localhost/unused:1")?;
    ensure!(node.has_image(&first)?, "the earlier revision has lost its image");

    wait::note("an image goes with its revision, and the rest on uninstalling");
    roll_out(&third)?;
    collect(node, &first)?;
    ensure!(node.has_image(&second)?, "the earlier revision has lost its image");
    cluster.kubectl(&format!("delete daemonset/{CHECKPOINTER}"))?;
    node.wait_for_none(CHECKPOINTER)?;
    collect(node, &second)
}

/// A rollout of the checkpointer replaces the pod that has the holds, and the kubelet removes those.
fn holds_move(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let holds =
        || node.sh(r#"ctr containers list --quiet 'labels."pod-checkpointer/holds-image"'"#);
    wait_until_held(node)?;
    let old = holds()?;
    ensure!(!old.is_empty(), "no image is held");
    cluster.kubectl(&format!("set env daemonset/{CHECKPOINTER} CHANGE=1"))?;
    wait::until("other containers hold as many images", || {
        let new = holds()?;
        ensure!(!old.lines().any(|id| new.contains(id)), "the old ones are still there");
        ensure!(new.lines().count() == old.lines().count(), "there are only {new}");
        Ok(())
    })?;
    node.has_its_root()?;
    cluster.wait_until_settled()
}

/// Each name gets an image of its own.
fn import(node: &Node, name: &str) -> Result<()> {
    node.import(&Image::busybox(name, &format!(": {name}"))?)
}

fn wait_until_held(node: &Node) -> Result<()> {
    wait::until("status has no warning", || {
        let warnings = node.status()?.warnings;
        ensure!(warnings.is_empty(), "{warnings:?}");
        Ok(())
    })
}

/// Under disk pressure the kubelet removes all dead containers and unused images every 10 s. Its
/// other collection does less, and comes only every five minutes.
fn collect(node: &Node, image: &str) -> Result<()> {
    let wants_free = |share: &str| {
        node.configure_kubelet("evictionHard", json!({"imagefs.available": share}))?;
        node.restart(Service::Kubelet)
    };
    let rounds = || anyhow::Ok(node.read("/var/log/kubelet.log")?.matches(COLLECTING).count());
    // Without this it measures no disk.
    node.configure_kubelet("localStorageCapacityIsolation", true)?;
    node.configure_kubelet("imageMinimumGCAge", "1ns")?;
    wants_free("99.9%")?;
    wait::until(&format!("the kubelet has collected {image}"), || {
        ensure!(!node.has_image(image)?, "it is still there");
        Ok(())
    })?;
    let before = rounds()?;
    wait::quietly("that round is over", || {
        ensure!(rounds()? > before, "no other has begun");
        Ok(())
    })?;
    wants_free("0%")
}
