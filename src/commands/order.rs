//! The flags of a command that changes a node, and waits for the change.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::node::{NodeArgs, positive_duration};
use crate::commands::rescue;
use crate::commands::rescue::LocalNode;
use crate::daemon::LockFiles;
use crate::store::Store;

#[derive(clap::Args)]
pub(super) struct OrderArgs {
    /// How long to wait for it to take effect
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = positive_duration)]
    timeout: Duration,

    #[command(flatten)]
    pub(super) node: NodeArgs,
}

impl OrderArgs {
    pub(super) fn store(&self) -> Result<Store> {
        rescue::open(self.node.layout())
    }

    pub(super) fn local_node(&self) -> LocalNode {
        LocalNode {
            layout: self.node.layout(),
            lock_file: self.node.lock_file.clone(),
            runtime: self.node.runtime(),
            timeout: self.timeout,
        }
    }

    pub(super) fn has_daemon(&self) -> Result<bool> {
        LockFiles::is_led(&self.node.lock_file)
    }
}

/// Asks before an erasure.
pub(super) fn confirm(question: &str) -> Result<()> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    let is_yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(is_yes, "nothing was erased; answer yes, or use --yes");
    Ok(())
}
