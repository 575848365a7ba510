//! Runs the `sh` blocks of the manual as they are written.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cluster::{CHECKPOINTER, Cluster, Node, STORE};
use crate::shell::{self, Outcome, Run};
use crate::{install, wait};

pub(crate) const README: &str = include_str!("../../../README.md");
pub(super) const RUNBOOK: &str = include_str!("../../../docs/runbook.md");
pub(super) const DAY_TWO: &str = include_str!("../../../docs/day-two.md");
const STAND_INS: &str = include_str!("manual.sh");
pub(super) const BACKUPS: &str = "/var/lib/e2e/backups";
const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The blocks of one section, to be run in order.
pub(super) struct Section<'a> {
    cluster: &'a Cluster,
    /// The page's first block, with which work on a master begins.
    preamble: &'static str,
    blocks: Vec<&'static str>,
    next: usize,
    variables: Vec<(&'static str, String)>,
}

impl<'a> Section<'a> {
    pub(super) fn open(cluster: &'a Cluster, heading: &str) -> Result<Self> {
        let wanted = shell::sha256_of(cluster.binary())?;
        wait::quietly("the store has a copy of the binary", || {
            let stored = cluster.node().path(&format!("{STORE}/bin/{CHECKPOINTER}"));
            ensure!(shell::sha256_of(&stored)? == wanted, "it is another build");
            Ok(())
        })?;
        Self::of(cluster, RUNBOOK, heading)
    }

    pub(super) fn of(cluster: &'a Cluster, page: &'static str, heading: &str) -> Result<Self> {
        let section = page.split("\n## ").find(|section| section.starts_with(heading));
        let blocks = blocks(section.with_context(|| format!("no section is called {heading}"))?);
        Ok(Self { cluster, preamble: self::blocks(page)[0], blocks, next: 0, variables: vec![] })
    }

    /// One that the text around the blocks asks for.
    pub(super) fn with(mut self, variable: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    /// For a block that the text says to pass over.
    pub(super) fn skip(mut self) -> Self {
        self.next += 1;
        self
    }

    /// Runs the next block on the first master, and gives its output.
    pub(super) fn step(&mut self) -> Result<String> {
        self.step_on([self.cluster.node()])
    }

    pub(super) fn last_step(mut self) -> Result<String> {
        let left = self.blocks.len() - self.next;
        ensure!(left == 1, "the section has {left} steps left");
        self.step()
    }

    /// On each of these in turn.
    pub(super) fn step_on(&mut self, nodes: impl IntoIterator<Item = &'a Node>) -> Result<String> {
        let block = self.take()?;
        nodes.into_iter().map(|node| self.run_on(node, block)).collect()
    }

    /// For a command that a block has printed, or that the text gives.
    pub(super) fn run_on(&self, node: &Node, script: &str) -> Result<String> {
        let mut bash = node.command("bash");
        bash.env("NODE", &node.name);
        let outcome = self.run(bash, &format!("{STAND_INS}{}", self.preamble), script)?;
        ensure!(outcome.success, "on {}: {outcome:?}", node.name);
        Ok(outcome.stdout)
    }

    /// Off the nodes, with the API and a checkout, and nothing else.
    pub(super) fn step_on_laptop(&mut self) -> Result<String> {
        let outcome = self.attempt_on_laptop()?;
        ensure!(outcome.success, "{outcome:?}");
        self.next += 1;
        Ok(outcome.stdout)
    }

    /// The same block is the next again. The output ends with its exit code.
    pub(super) fn attempt_on_laptop(&self) -> Result<Outcome> {
        let block = self.blocks.get(self.next).context("the section has no more commands")?;
        let (home, programs) = (self.cluster.scratch(), self.cluster.kubernetes_version());
        let mut bash = cmd!("bash");
        bash.env("HOME", &home).env("BIN", home.join("bin")).current_dir(&home);
        bash.env("CHECKOUT", REPOSITORY).env("BINARY", self.cluster.binary());
        bash.env("PROGRAMS", install::programs(programs)).env_remove("KUBECONFIG");
        let laptop = r#"trap 'echo "exit code $?"' EXIT
            mkdir -p "$BIN"; ln -sf "$BINARY" "$BIN/pod-checkpointer"; ln -sfn "$CHECKOUT/chart" chart
            PATH=$BIN:$PROGRAMS:$PATH
        "#;
        self.run(bash, laptop, block)
    }

    fn take(&mut self) -> Result<&'static str> {
        self.next += 1;
        self.blocks.get(self.next - 1).copied().context("the section has no more commands")
    }

    fn run(&self, mut bash: Command, preamble: &str, block: &str) -> Result<Outcome> {
        bash.args(["-euo", "pipefail", "-c", &format!("{preamble}{block}")]);
        // The answer is for `purge`.
        let outcome = bash.envs(self.variables.clone()).attempt("y\n")?;
        let first = block.lines().next().unwrap_or_default();
        wait::note(format!("ran `{first}`\n{}{}", outcome.stdout, outcome.stderr).trim());
        Ok(outcome)
    }
}

pub(crate) fn blocks(text: &str) -> Vec<&str> {
    text.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0)).collect()
}
