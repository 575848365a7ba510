//! The product's story on one cluster, with every setting of the daemon's at its default.

use anyhow::Result;

use crate::cluster::{APISERVER, Cluster, Pace, Place, Spec, Start};
use crate::image;
use crate::sandbox::Sandbox;
use crate::scenarios::surges::{self, Bad};
use crate::scenarios::{pivot, recovery};

pub(crate) fn run(sandbox: &Sandbox) -> Result<()> {
    chapter("A cluster from kubeadm, whose control plane is static pods");
    Cluster::with(sandbox, Spec { pace: Pace::Default, ..Spec::new(Start::Static) }, |cluster| {
        let mut tallies = Vec::new();
        let mut step = |title, change: &dyn Fn() -> Result<()>| {
            chapter(title);
            tallies.push((title, surges::measure(cluster, &Place::ALL, change)?.0));
            anyhow::Ok(())
        };
        let timeout = sandbox.options.patience;
        let command = |words: &str| {
            pivot::run(cluster.node(), &format!("{words} --timeout {timeout}s")).map(drop)
        };
        chapter("A power cut, to time the recovery of static pods");
        let floor = recovery::reboot(cluster)?;
        cluster.wait_until_pods_are_scheduled()?;

        step("One command turns the control plane into DaemonSets", &|| {
            command(&format!("pivot --image {}", image::CHECKPOINTER))?;
            cluster.wait_until_settled()?;
            show_status(cluster)
        })?;
        step("A rehearsal starts what a boot would start", &|| command("rehearse"))?;
        step("A rollout changes a flag of the only apiserver", &|| {
            surges::good_flag(cluster, APISERVER, "--v=1")
        })?;
        step("A rollout makes it reject every client, and is undone", &|| {
            Bad::RejectsClients.roll_out(cluster)?;
            show_status(cluster)?;
            surges::undo(cluster)
        })?;

        chapter("A power cut. The kubelet needs the API to learn that it should run the API");
        let (to_ready_api, handover) = surges::boot(cluster)?;
        tallies.push(("After the boot, the parents take over", handover));
        show_status(cluster)?;

        chapter("Failed requests");
        for (title, tally) in tallies {
            println!("    {:>4} of {:<6} {title}", tally.failed, tally.requests());
        }
        chapter("Power-on to a ready API");
        let ratio = to_ready_api.div_duration_f64(floor);
        println!("    Static pods   {floor:.1?}");
        println!("    Self-hosted   {to_ready_api:.1?} ({ratio:.2} times)");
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
