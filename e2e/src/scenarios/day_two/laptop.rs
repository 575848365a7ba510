//! From off the nodes: the kubectl plugin, a pipeline and Helm.

use anyhow::{Context, Result, ensure};

use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Role, STORE};
use crate::image::{self, Image};
use crate::scenarios::changes::BAD_FLAG;
use crate::scenarios::manual::{DAY_TWO, Section};
use crate::scenarios::surges;
use crate::shell::{self, Run};
use crate::wait;

const FLAG: &str = "--max-requests-inflight=321";
const NEXT_TAG: &str = "2";

/// The rest of that section needs a checkpointer.
fn install_plugin(cluster: &Cluster) -> Result<Section<'_>> {
    let mut manual = Section::of(cluster, DAY_TWO, "Look at the cluster")?;
    manual.step_on_laptop()?;
    Ok(manual)
}

pub(super) fn git(cluster: &Cluster) -> Result<()> {
    let (node, file) = (cluster.node(), cluster.scratch().join("control-plane.yaml"));
    // After an edit by hand, the command line has another owner than the pipeline.
    surges::good_flag(cluster, APISERVER, "--max-mutating-requests-inflight=123")?;
    let mut look = install_plugin(cluster)?;
    let mut manual = Section::of(cluster, DAY_TWO, "Change it from Git")?;
    manual.step_on_laptop()?;
    let printed = shell::read(&file)?;
    ensure!(printed.matches("\nkind: ").count() == 5, "{printed}");
    let plan = node.checkpointer("pivot --dry-run --kubeconfig /etc/kubernetes/admin.conf")?;
    ensure!(plan.stdout.matches("\nkind: DaemonSet").count() == 3, "{plan:?}");

    let program = format!("- {APISERVER}\n");
    let indent = printed.lines().find_map(|line| line.strip_suffix(program.trim_end()));
    let indent = indent.context("the apiserver has no command")?;
    let commit = |flag: &str, code: u8| {
        let word = if flag.is_empty() { String::new() } else { format!("{indent}- {flag}\n") };
        shell::write(&file, printed.replace(&program, &format!("{program}{word}")))?;
        let outcome = manual.attempt_on_laptop()?;
        ensure!(outcome.stdout.ends_with(&format!("exit code {code}\n")), "{outcome:?}");
        node.workload(APISERVER)
    };

    let first = node.only(APISERVER, Role::Parent)?;
    commit("", 0)?;
    ensure!(node.only(APISERVER, Role::Parent)?.id == first.id, "what was printed is a change");
    let good = commit(FLAG, 0)?;
    // The old pod may still be draining.
    let has_started = node.copies(APISERVER).iter().any(|copy| copy.has_flag(FLAG));
    ensure!(has_started, "it did not wait for the pod");
    ensure!(good.assigned == good.last_known_good, "it did not wait for the trial: {good:?}");
    ensure!(commit(BAD_FLAG, 3)?.last_known_good == good.last_known_good);
    let history = look.step_on_laptop()?;
    ensure!(
        history.contains(&format!("added \"{FLAG}\"")) && history.contains("failed"),
        "{history}"
    );
    commit(FLAG, 0)?;
    commit("", 0)?;
    cluster.wait_until_settled()
}

pub(super) fn helm(cluster: &Cluster) -> Result<()> {
    with_helm(cluster, "")
}

pub(super) fn helm_with_account(cluster: &Cluster) -> Result<()> {
    with_helm(cluster, ",serviceAccount.create=true")?;
    cluster.get(&format!("serviceaccount/{CHECKPOINTER}")).map(drop)
}

/// Installs with these values and short timers, and then upgrades and uninstalls.
fn with_helm(cluster: &Cluster, values: &str) -> Result<()> {
    let timers = "timers.trialPeriod=5s,timers.gracePeriod=5s";
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../chart");
    cmd!("helm", "install", CHECKPOINTER, chart, "--namespace=kube-system")
        .arg(format!("--set={timers}{values}"))
        .env("HOME", cluster.scratch())
        .run()?;
    upgrade_and_uninstall(cluster)
}

/// The checkpointer is installed with short timers, by Helm or by kubectl.
pub(super) fn upgrade_and_uninstall(cluster: &Cluster) -> Result<()> {
    let node = cluster.node();
    let (repository, tag) = image::CHECKPOINTER.split_once(':').context("no tag")?;
    install_plugin(cluster)?;
    let next = format!("{repository}:{NEXT_TAG}");
    cluster.import(&Image::checkpointer(&next, cluster.binary()))?;
    let mut manual = None;
    for (tag, image) in [(tag, image::CHECKPOINTER), (NEXT_TAG, &next)] {
        let section = Section::of(cluster, DAY_TWO, "Manage the checkpointer with Helm")?;
        manual.insert(section.with("REPOSITORY", repository).with("TAG", tag)).step_on_laptop()?;
        let (parent, own) =
            (node.running(CHECKPOINTER, Role::Parent)?, node.workload(CHECKPOINTER)?);
        ensure!(parent.image == image && own.assigned == own.last_known_good, "{parent:?} {own:?}");
        ensure!(parent.has_flag("--trial-period=5s"), "a value is lost");
        cluster.wait_until_settled()?;
    }

    manual.context("no step was run")?.step_on_laptop()?;
    node.wait_for_none(CHECKPOINTER)?;
    wait::until("the store is empty", || {
        ensure!(shell::files_under(node.path(STORE)).is_empty(), "it is not");
        node.has_only_kubeadms_manifests()
    })
}
