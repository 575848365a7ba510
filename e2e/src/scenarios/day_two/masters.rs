//! One of three masters leaves, is reset, and joins again as a new one.

use anyhow::{Context, Result, bail, ensure};

use crate::cluster::{Cluster, Role, SCHEDULER};
use crate::scenarios::manual::{DAY_TWO, Section};
use crate::scenarios::pivot;
use crate::{shell, wait};

pub(super) fn remove_and_add(cluster: &Cluster) -> Result<()> {
    let [first, second, third] = cluster.nodes() else { bail!("there are not three masters") };
    pivot::give_scheduler_a_secret(cluster)?;
    wait::until("every master has the Secret", || {
        cluster.nodes().iter().try_for_each(|node| {
            node.only(SCHEDULER, Role::Parent)?.read("/secret/key").and(node.settled())
        })
    })?;
    let members = || {
        let pki = "/etc/kubernetes/pki/etcd";
        let flags = format!("--cacert {pki}/ca.crt --cert {pki}/server.crt --key {pki}/server.key");
        anyhow::Ok(first.sh(&format!("etcdctl {flags} member list"))?.lines().count())
    };

    let mut manual = Section::of(cluster, DAY_TWO, "Remove a master")?.with("NODE", &third.name);
    manual.step_on([third])?;
    manual.last_step()?;
    ensure!(members()? == 2, "its etcd member is left");
    let secrets = shell::files_containing(third.path("/etc/kubernetes"), pivot::SECRET);
    ensure!(secrets.is_empty() && third.manifests().is_empty(), "{secrets:?}");
    wait::until("the others carry on", || first.settled().and(second.settled()))?;

    let mut manual = Section::of(cluster, DAY_TWO, "Add a master")?;
    let printed = manual.step()?;
    manual.run_on(third, printed.lines().last().context("no command is printed")?)?;
    let said = manual.step_on([third])?;
    ensure!(said.contains("+ spec.volumes[extra].secret.secretName: extra"), "{said}");
    ensure!(members()? == 3 && third.status()?.safe_to_reboot, "{:?}", third.status()?);
    ensure!(third.only(SCHEDULER, Role::Parent)?.read("/secret/key")? == pivot::SECRET);
    third.power_cycle()?;
    cluster.wait_until_settled()
}
