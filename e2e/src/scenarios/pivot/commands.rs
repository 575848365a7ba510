//! Runs the two commands on a node, and says what they leave.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cluster::{CHECKPOINTER, Cluster, Node, Role, STORE};
use crate::install::CONTROL_PLANE;
use crate::shell::{self, Run};
use crate::wait;

pub(super) const PIVOT: &str = "/etc/kubernetes/pivot";
pub(super) const BACKUPS: &str = "/etc/kubernetes/pivot/backup";
const PID: &str = "/run/pivot.pid";

/// A command under way, whose steps are shown as they come.
pub(crate) struct Running<'a> {
    node: &'a Node,
    child: Child,
    lines: Box<dyn Iterator<Item = String>>,
    output: String,
}

impl<'a> Running<'a> {
    pub(crate) fn start(node: &'a Node, words: &str) -> Result<Self> {
        wait::note(format!("{}$ {CHECKPOINTER} {words}", node.name));
        let script = format!("echo $$ >{PID}; exec {CHECKPOINTER} {words} 2>&1");
        let mut command = node.command("bash");
        command.env_remove("KUBECONFIG").args(["-c", &script]);
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let stdout = BufReader::new(child.stdout.take().context("no pipe")?);
        let lines = Box::new(stdout.lines().map_while(Result::ok));
        Ok(Self { node, child, lines, output: String::new() })
    }

    /// Reads up to a line with this text.
    pub(super) fn until(&mut self, text: &str) -> Result<()> {
        let found = self.read(|line| line.contains(text));
        ensure!(found, "it ended without saying {text:?}:\n{}", self.output);
        Ok(())
    }

    /// Returns whether a line passed the test before the output ended.
    pub(super) fn read(&mut self, mut is_last: impl FnMut(&str) -> bool) -> bool {
        self.lines.any(|line| {
            println!("        {line}");
            self.output.extend([&line, "\n"]);
            is_last(&line)
        })
    }

    pub(crate) fn signal(&self, signal: &str) -> Result<()> {
        self.node.command("bash").args(["-c", &format!("kill -{signal} $(<{PID})")]).run()?;
        wait::note(format!("it gets SIG{signal}"));
        Ok(())
    }

    /// Gives whether it succeeded, and all that it said.
    pub(crate) fn finish(mut self) -> Result<(bool, String)> {
        self.read(|_| false);
        Ok((self.child.wait()?.success(), self.output))
    }
}

pub(crate) fn run(node: &Node, words: &str) -> Result<String> {
    let (success, output) = Running::start(node, words)?.finish()?;
    ensure!(success, "{words} failed:\n{output}");
    Ok(output)
}

pub(crate) fn refused(node: &Node, words: &str, cause: &str) -> Result<()> {
    let (success, output) = Running::start(node, words)?.finish()?;
    ensure!(!success && output.contains(cause), "{words} should fail for {cause:?}:\n{output}");
    Ok(())
}

pub(crate) struct Times {
    pub(crate) whole: Duration,
    pub(crate) api_away: Duration,
}

/// Runs a command on the first master.
pub(crate) fn measure(cluster: &Cluster, words: &str) -> Result<Times> {
    let (api, start) = (cluster.watch_api(), Instant::now());
    run(cluster.node(), words)?;
    Ok(Times { whole: start.elapsed(), api_away: api.stop()?.total() })
}

pub(super) fn self_hosted(node: &Node) -> Result<()> {
    let manifests = node.manifests();
    let may_stay = |file: &String| file == "etcd.yaml" || file.starts_with("kube-system-");
    ensure!(manifests.iter().all(may_stay), "{manifests:?}");
    let unfinished = shell::files_under(node.path(&format!("{PIVOT}/unfinished")));
    ensure!(unfinished.is_empty(), "{unfinished:?}");
    CONTROL_PLANE.iter().try_for_each(|name| node.only(name, Role::Parent).map(drop))?;
    node.api_ready()
}

pub(super) fn is_static(node: &Node) -> Result<()> {
    CONTROL_PLANE.iter().try_for_each(|name| node.only(name, Role::Static).map(drop))?;
    node.api_ready()
}

pub(super) fn wait_until_static(cluster: &Cluster) -> Result<()> {
    wait::until("the control plane is static", || cluster.nodes().iter().try_for_each(is_static))
}

/// The pods that `pivot`'s DaemonSets have on a node, terminating ones too.
pub(super) fn parents_on(cluster: &Cluster, node: &Node) -> Result<Vec<Value>> {
    let here = format!("--field-selector spec.nodeName={}", node.name);
    cluster.list(&format!("pods -l pod-checkpointer/pivoted {here}"))
}

/// kubeadm finds a master's address on its only apiserver pod, and counts a terminating one too.
pub(super) fn has_no_parent(cluster: &Cluster, node: &Node) -> Result<()> {
    ensure!(parents_on(cluster, node)?.is_empty(), "a pod is left on {}", node.name);
    Ok(())
}

pub(super) fn has_no_pivoted_daemon_set(cluster: &Cluster) -> Result<()> {
    let left = cluster.kubectl("get daemonsets -o jsonpath={.items[*].metadata.name}")?;
    ensure!(left == "kube-proxy pod-checkpointer", "{left}");
    Ok(())
}

/// Waits until nothing is left of a self-hosted control plane, in the API or in a store.
pub(super) fn wait_until_no_trace(cluster: &Cluster) -> Result<()> {
    wait_until_static(cluster)?;
    wait::until("the DaemonSets, the labels and the checkpoints are gone", || {
        has_no_pivoted_daemon_set(cluster)?;
        let labels = cluster.kubectl("get nodes --show-labels")?;
        ensure!(!labels.contains("pod-checkpointer/"), "{labels}");
        for node in cluster.nodes() {
            let stored = shell::entries(node.path(&format!("{STORE}/workloads")));
            ensure!(stored.len() == 1, "{} stores more than its own: {stored:?}", node.name);
        }
        Ok(())
    })
}
