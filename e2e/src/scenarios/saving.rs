//! A checkpoint follows its parent, from the first save to the erasure.

use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Scenario, sample};
use crate::cluster::{Cluster, MANIFESTS, Node, OPT_IN, Role, STORE, Service, Start};
use crate::image::{BUSYBOX, IDLE, Image};
use crate::{shell, wait};

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("saving_first_save", Start::Installed, first_save).tidy(),
        Scenario::new("saving_kubelet_down", Start::Installed, kubelet_down).tidy(),
        Scenario::new("saving_annotation", Start::Installed, annotation).tidy(),
        Scenario::new("saving_rotated_secret", Start::Installed, rotated_secret).tidy(),
    ]
}

fn first_save(cluster: &Cluster) -> Result<()> {
    let (node, name) = (cluster.node(), "first");
    sample::create(cluster, name, "first-value")?;
    node.wait_for_status(name, "is saved", |w| w.assigned.is_some())?;
    // Less than the file system takes to write of its own accord.
    sleep(Duration::from_secs(2));
    require_value_without_api(cluster, name, "first-value")?;
    delete(cluster, name)
}

fn kubelet_down(cluster: &Cluster) -> Result<()> {
    let (node, name, image) = (cluster.node(), "unattended", "localhost/updated:1");
    cluster.import(&Image::busybox(image, IDLE)?)?;
    sample::create(cluster, name, "unattended-value")?;
    node.wait_for(name, Role::Parent)?;
    let first = node.wait_for_status(name, "is saved", |w| w.assigned.is_some())?.assigned;

    node.stop(Service::Kubelet)?;
    cluster.kubectl(&format!("set image pod/{name} {name}={image}"))?;
    let updated = node.wait_for_status(name, "is saved anew", |w| w.assigned != first)?;
    let revision = updated.assigned.context("no revision")?;
    let folder = node.stored(name).context("not in the store")?.join("revisions").join(revision);
    ensure!(!shell::files_containing(folder, image).is_empty(), "the revision has the old image");
    ensure!(node.only(name, Role::Parent)?.image == BUSYBOX, "something updated the parent");

    cluster.kubectl(&format!("delete pod/{name} --force"))?;
    wait_until_erased(node, name)?;
    node.start(Service::Kubelet)?;
    node.wait_for_none(name)
}

fn annotation(cluster: &Cluster) -> Result<()> {
    let (node, name) = (cluster.node(), "undecided");
    let mut pod = sample::pod(name);
    pod["metadata"]["annotations"] = json!({});
    cluster.apply(&[sample::secret(name, "undecided-value"), pod])?;
    let parent = node.wait_for(name, Role::Parent)?;
    ensure!(node.stored(name).is_none(), "it was saved without asking");

    cluster.kubectl(&format!("annotate pod/{name} {OPT_IN}=true"))?;
    node.wait_for_status(name, "is saved", |w| w.assigned.is_some())?;
    ensure!(!shell::files_containing(node.path(STORE), "undecided-value").is_empty());

    cluster.kubectl(&format!("annotate pod/{name} {OPT_IN}-"))?;
    wait_until_erased(node, name)?;
    ensure!(node.only(name, Role::Parent)?.id == parent.id, "the parent was disturbed");
    cluster.kubectl(&format!("delete pod/{name} --wait=false")).map(drop)
}

fn rotated_secret(cluster: &Cluster) -> Result<()> {
    let (node, name) = (cluster.node(), "rotated");
    sample::create(cluster, name, "rotated-value-1")?;
    let old = node.wait_for_status(name, "is proven", |w| w.last_known_good.is_some())?.assigned;
    cluster.apply(&[sample::secret(name, "rotated-value-2")])?;
    let saved = node.wait_for_status(name, "is saved anew", |w| w.assigned != old)?;
    ensure!(saved.last_known_good == old, "a value that no pod started with is proven");
    require_value_without_api(cluster, name, "rotated-value-2")?;
    delete(cluster, name)
}

/// Cuts the power and boots with no apiserver, then lets it back.
fn require_value_without_api(cluster: &Cluster, name: &str, value: &str) -> Result<()> {
    let node = cluster.node();
    node.power_off()?;
    let path = format!("{MANIFESTS}/kube-apiserver.yaml");
    let apiserver = node.read(&path)?;
    node.remove(&path)?;
    node.power_on()?;

    let found = node.wait_for(name, Role::Checkpoint)?.read(sample::SECRET_FILE)?;
    ensure!(found == value, "the checkpoint has {found}");
    ensure!(cluster.api_ready().is_err(), "the API is there after all");
    ensure!(node.path(STORE).metadata()?.permissions().mode() & 0o777 == 0o700);
    for public in [MANIFESTS, "/var/log"] {
        let leaks = shell::files_containing(node.path(public), value);
        ensure!(leaks.is_empty(), "the Secret is in {leaks:?}");
    }

    node.write(&path, apiserver)?;
    cluster.wait_until_parent_serves(name)
}

fn delete(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.kubectl(&format!("delete pod/{name} --wait=false"))?;
    wait_until_erased(cluster.node(), name)?;
    cluster.node().wait_for_none(name)
}

/// Nor may a Secret's value that begins with `<name>-value` be left on disk.
pub(super) fn wait_until_erased(node: &Node, name: &str) -> Result<()> {
    wait::until(&format!("the checkpoint of {name} is erased"), || {
        ensure!(node.stored(name).is_none(), "{:?}", node.workload(name));
        ensure!(node.active_revisions(name).is_empty(), "it has an active manifest");
        let left = shell::files_containing(node.path("/etc/kubernetes"), &format!("{name}-value"));
        ensure!(left.is_empty(), "its Secret is in {left:?}");
        Ok(())
    })
}
