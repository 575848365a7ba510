//! A master from kubeadm is pivoted, and then goes down in each way that a machine can.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::guest::Guest;
use super::system::Draft;
use crate::cluster::pod_network;
use crate::image::{self, Image};
use crate::sandbox::Sandbox;
use crate::scenarios::manual;
use crate::shell::{self, Run};
use crate::{install, wait};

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
    draft.add(Path::new(&network), "/etc/cni/net.d/10-e2e.conflist")
}

pub(super) fn run(guest: &mut Guest) -> Result<()> {
    kubeadm_init(guest)?;
    follow_the_readme(guest)?;
    guest.shut_down("reboot")?;
    guest.power_on()?;
    wait::until("safe", || guest.sh("pod-checkpointer status"))?;
    guest.kill()?;
    guest.power_on()?;
    wait::until("safe", || guest.sh("pod-checkpointer status")).map(drop)
}

fn kubeadm_init(guest: &Guest) -> Result<()> {
    let version = &guest.sandbox.options.kubernetes;
    let variables =
        format!("VERSION=v{version} ETCD_TAG={} PAUSE={}", image::ETCD_TAG, image::PAUSE);
    guest.sh(&format!("{variables}\n{}", include_str!("kubeadm.sh")))?;
    wait::until("kubeadm has made a master", || {
        guest.sh("kubectl wait node/master --for condition=Ready")
    })?;
    let cgroups = guest.sh("cat /proc/$(pidof kube-apiserver)/cgroup")?;
    ensure!(cgroups.starts_with("0::/kubepods.slice/"), "not systemd's driver on v2: {cgroups}");
    Ok(())
}

/// Its first block, from a checkout in which the image is built.
fn follow_the_readme(guest: &Guest) -> Result<()> {
    let (options, checkout) = (&guest.sandbox.options, guest.file("checkout"));
    let archive = options.image.as_ref().context("the README needs --image")?;
    cmd!("install", "-D", options.binary, checkout.join("target/release/pod-checkpointer"))
        .run()?;
    cmd!("install", "-D", archive, checkout.join("dist/pod-checkpointer.tar")).run()?;
    let stand_ins = r#"make() { :; }
        scp() { command scp -F "$CONFIG" "$@"; }
        ssh() { command ssh -F "$CONFIG" "$@"; }"#;
    let script = format!("{stand_ins}\n{}", manual::blocks(manual::README)[0]);
    let mut bash = cmd!("bash", "-euc", script);
    wait::note(bash.env("CONFIG", guest.ssh_config()).current_dir(checkout).run()?);
    Ok(())
}
