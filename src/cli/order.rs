//! The flags of a command that changes a node, and waits for the change.

use std::time::Duration;

use anyhow::Result;

use super::node::{NodeArgs, positive_duration};
use crate::daemon::{Errand, LockFiles};
use crate::rescue;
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

    pub(super) fn errand(&self) -> Errand {
        Errand {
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
