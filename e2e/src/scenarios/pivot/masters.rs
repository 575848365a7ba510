//! Three masters behind a load balancer.

use anyhow::{Result, ensure};

use super::commands::{
    has_no_parent, is_static, parents_on, run, self_hosted, wait_until_no_trace,
};
use crate::cluster::{APISERVER, Cluster, Role, SCHEDULER, manifest};
use crate::scenarios::surges::{self, Bad};
use crate::wait;

pub(super) fn in_turn(cluster: &Cluster) -> Result<()> {
    let nodes = cluster.nodes();
    let api = cluster.watch_any_apiserver();
    for (index, node) in nodes.iter().enumerate() {
        if index == 1 {
            let flag = "    - --leader-elect=true\n";
            let edited =
                node.read(&manifest(SCHEDULER))?.replace(flag, &format!("{flag}    - --v=3\n"));
            node.write(&manifest(SCHEDULER), edited)?;
        }
        let differs =
            run(node, "pivot")?.contains("- spec.containers[kube-scheduler].command: --v=3");
        ensure!(differs == (index == 1), "the difference is not shown where it is");
        self_hosted(node)?;
        let address = format!("--advertise-address={}", node.address());
        ensure!(node.only(APISERVER, Role::Parent)?.has_flag(&address));
        for later in &nodes[index + 1..] {
            let copies = wait::quietly("the API lists pods", || parents_on(cluster, later))?;
            ensure!(copies.is_empty(), "{} has a second copy", later.name);
        }
    }
    cluster.wait_until_settled()?;
    // A rollout replaces at once every pod that has not been ready for `minReadySeconds`.
    wait::until("every apiserver counts as available", || {
        let status = &cluster.get(&format!("daemonset/{APISERVER}"))?["status"];
        ensure!(status["numberAvailable"] == nodes.len(), "{status}");
        Ok(())
    })?;

    Bad::Flag.stop_at_one_master(cluster)?;
    surges::undo(cluster)?;

    for (index, node) in nodes.iter().enumerate() {
        run(node, "unpivot")?;
        has_no_parent(cluster, node)?;
        wait::quietly("it is static", || is_static(node))?;
        nodes[index + 1..].iter().try_for_each(|n| n.only(APISERVER, Role::Parent).map(drop))?;
    }
    wait_until_no_trace(cluster)?;
    ensure!(api.stop()?.total().is_zero(), "at one time no apiserver was ready");
    Ok(())
}
