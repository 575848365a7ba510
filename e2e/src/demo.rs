//! The product's story on one cluster, with every setting at its default.

use anyhow::Result;

use crate::cluster::{APISERVER, Cluster, Pace, Spec, Start};
use crate::image;
use crate::sandbox::Sandbox;
use crate::scenarios::{changes, pivot, recovery};

pub(crate) fn run(sandbox: &Sandbox) -> Result<()> {
    chapter("A cluster from kubeadm, whose control plane is static pods");
    Cluster::with(sandbox, Spec { pace: Pace::Default, ..Spec::new(Start::Static) }, |cluster| {
        chapter("A power cut. No recovery can be faster than that of static pods");
        let floor = recovery::reboot(cluster)?;
        cluster.wait_until_pods_are_scheduled()?;

        chapter("One command turns the control plane into DaemonSets");
        let pivot = pivot::measure(cluster, &format!("pivot --image {}", image::CHECKPOINTER))?;

        chapter("They are on trial for a minute");
        cluster.wait_until_settled()?;
        show_status(cluster)?;

        chapter("A power cut. The kubelet needs the API to learn that it should run the API");
        let recovery = recovery::recover(cluster)?;
        cluster.wait_until_settled()?;
        show_status(cluster)?;

        chapter("A rollout gives the only apiserver a flag that makes it exit");
        let away = changes::bad_flag(cluster)?;
        show_status(cluster)?;

        chapter("The API is there to undo the rollout");
        cluster.undo(APISERVER)?;
        cluster.wait_until_parent_serves(APISERVER)?;

        let ratio = recovery.to_ready_api.div_duration_f64(floor);
        chapter("Times");
        println!("    The pivot                              {:.1?}", pivot.whole);
        println!("    API away during the pivot              {:.1?}", pivot.api_away);
        println!("    Power-on to a ready API, static pods   {floor:.1?}");
        println!(
            "    Power-on to a ready API, self-hosted   {:.1?} ({ratio:.2} times)",
            recovery.to_ready_api
        );
        println!("    API away during the handover           {:.1?}", recovery.away_in_handover);
        println!("    API away during the bad rollout        {away:.1?}");
        Ok(())
    })
}

fn chapter(title: &str) {
    println!("\n{title}");
}

fn show_status(cluster: &Cluster) -> Result<()> {
    println!("\n    $ pod-checkpointer status");
    for line in cluster.node().checkpointer("status")?.stdout.lines() {
        println!("    {line}");
    }
    Ok(())
}
