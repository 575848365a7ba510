//! A master from kubeadm is pivoted, and then goes down in each way that a machine can.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::guest::{self, Guest, until};
use super::system::Draft;
use crate::cluster::{APISERVER, Status, Workload, pod_network};
use crate::image::{self, BUSYBOX, Image};
use crate::install::{self, CONTROL_PLANE};
use crate::sandbox::Sandbox;
use crate::scenarios::changes::BAD_FLAG;
use crate::scenarios::manual;
use crate::shell::{self, Run};
use crate::wait;

pub(super) fn prepare(sandbox: &Sandbox, draft: &Draft) -> Result<()> {
    let version = &sandbox.options.kubernetes;
    for program in ["kubeadm", "kubectl", "kubelet"] {
        draft
            .add(&install::programs(version).join(program), &format!("/usr/local/bin/{program}"))?;
    }
    for (index, image) in Image::of_a_master(version)?.iter().enumerate() {
        draft.add(&image.archive(&sandbox.disks())?, &format!("/root/images/{index}.tar"))?;
    }
    let network = sandbox.disks().join("network");
    shell::write(&network, pod_network(1).to_string())?;
    draft.add(&network, "/etc/cni/net.d/10-e2e.conflist")
}

pub(super) fn run(guest: &mut Guest) -> Result<()> {
    kubeadm_init(guest)?;
    follow_the_readme(guest)?;
    guest.sh(&format!("kubectl create deployment canary --image {BUSYBOX}"))?;
    wait_until_whole(guest)?;

    guest.shut_down("reboot")?;
    come_back(guest)?;
    shut_down_gracefully(guest)?;
    kill_in_a_good_rollout(guest)?;
    kill_in_a_bad_rollout(guest)
}

fn kubeadm_init(guest: &Guest) -> Result<()> {
    let version = &guest.sandbox.options.kubernetes;
    let variables =
        format!("VERSION=v{version} ETCD_TAG={} PAUSE={}", image::ETCD_TAG, image::PAUSE);
    guest.sh(&format!("{variables}\n{}", include_str!("kubeadm.sh")))?;
    until("kubeadm has made a master", || {
        guest.sh("kubectl wait node/master --for condition=Ready")
    })?;
    let cgroups = guest.sh("cat /proc/$(pidof kube-apiserver)/cgroup")?;
    ensure!(cgroups.starts_with("0::/kubepods.slice/"), "not systemd's driver on v2: {cgroups}");
    Ok(())
}

/// Its first block, from a checkout in which the image is built. It ends with `pivot`, which gets
/// our patience: an emulated apiserver can take two minutes to start beside another.
fn follow_the_readme(guest: &Guest) -> Result<()> {
    const STAND_INS: &str = r#"make() { :; }
        scp() { command scp -F "$CONFIG" "$@"; }
        ssh() { command ssh -F "$CONFIG" "$@"; }"#;
    let (options, checkout) = (&guest.sandbox.options, guest.sandbox.disks().join("checkout"));
    let archive = options.image.as_ref().context("the README needs --image")?;
    cmd!("install", "-D", options.binary, checkout.join("target/release/pod-checkpointer"))
        .run()?;
    cmd!("install", "-D", archive, checkout.join("dist/pod-checkpointer.tar")).run()?;
    let block = manual::blocks(manual::README)[0].trim_end();
    let mut bash =
        cmd!("bash", "-euc", format!("{STAND_INS}\n{block} --timeout {}s", options.patience));
    bash.env("CONFIG", guest::ssh_config(guest.sandbox)).current_dir(checkout);
    ensure!(bash.status()?.success(), "the README's install failed");
    Ok(())
}

fn shut_down_gracefully(guest: &mut Guest) -> Result<()> {
    guest.sh("sed -i -e '/^shutdownGracePeriod:/s/0s/90s/' \
              -e '/^shutdownGracePeriodCriticalPods:/s/0s/60s/' /var/lib/kubelet/config.yaml
              systemctl restart kubelet")?;
    until("the kubelet would delay a shutdown", || guest.sh("systemd-inhibit | grep kubelet"))?;
    wait_until_whole(guest)?;
    guest.shut_down("poweroff")?;
    come_back(guest)?;
    let pods = guest.sh("kubectl get pods --selector app=canary --output yaml")?;
    ensure!(pods.contains("imminent node shutdown"), "the kubelet ended no pod: {pods}");
    Ok(())
}

fn kill_in_a_good_rollout(guest: &mut Guest) -> Result<()> {
    roll_out(guest, "--v=1")?;
    until("the new apiserver runs beside the old", || guest.sh("pgrep -f 'apiserver.*--v=[1]'"))?;
    guest.kill()?;
    come_back(guest)?;
    guest.sh("pgrep -f 'apiserver.*--v=[1]'").context("the rollout was lost").map(drop)
}

fn kill_in_a_bad_rollout(guest: &mut Guest) -> Result<()> {
    roll_out(guest, BAD_FLAG)?;
    guest.kill()?;
    guest.power_on()?;
    until("the API is back, and the bad revision is blamed", || {
        let apiserver = status(guest)?.workload(APISERVER)?;
        ensure!(apiserver.reason() == Some("RevisionFailed"), "{apiserver:?}");
        guest.sh("kubectl get --raw /readyz")
    })?;
    guest.sh(&format!("kubectl rollout undo daemonset/{APISERVER}"))?;
    wait_until_whole(guest)
}

/// Gives the apiserver one more flag, and waits until that revision is on disk.
fn roll_out(guest: &Guest, flag: &str) -> Result<()> {
    let end_of_command = "/spec/template/spec/containers/0/command/-";
    let patch = json!([{"op": "add", "path": end_of_command, "value": flag}]);
    guest.sh(&format!("kubectl patch daemonset/{APISERVER} --type json --patch '{patch}'"))?;
    until(&format!("a revision with {flag} is saved"), || {
        let apiserver = status(guest)?.workload(APISERVER)?;
        ensure!(apiserver.assigned != apiserver.last_known_good, "{apiserver:?}");
        Ok(())
    })
}

fn come_back(guest: &mut Guest) -> Result<()> {
    guest.power_on()?;
    until("the API is ready", || guest.sh("kubectl get --raw /readyz"))?;
    // A verdict can be withdrawn, so look before the parents return too.
    status(guest)?.blames_nothing()?;
    wait_until_whole(guest)?;
    status(guest)?.blames_nothing()
}

/// No warning means that every image is held.
fn wait_until_whole(guest: &Guest) -> Result<()> {
    until("parents serve alone, proven, and it is safe to reboot", || {
        let status = status(guest)?;
        ensure!(status.safe_to_reboot && status.warnings.is_empty(), "{status:?}");
        status.workloads.iter().try_for_each(Workload::settled)?;
        CONTROL_PLANE.iter().try_for_each(|name| {
            let processes = guest.sh(&format!("pidof {name}"))?;
            ensure!(processes.split_whitespace().count() == 1, "{name} runs as {processes}");
            Ok(())
        })
    })?;
    guest.sh("kubectl rollout restart deployment/canary; kubectl rollout status deployment/canary --timeout 10m")?;
    wait::note("a new pod runs");
    Ok(())
}

fn status(guest: &Guest) -> Result<Status> {
    Status::parse(&guest.command("pod-checkpointer status -o json").attempt("")?)
}
