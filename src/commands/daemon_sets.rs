//! `daemonsets`: what `pivot` made, as it is now, for Git.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::cluster::ClusterArgs;
use super::output::{print, to_yaml};
use super::pivot;
use crate::observe::task;

pub(super) fn run(cluster: &ClusterArgs) -> Result<ExitCode> {
    let objects = task::block_on(async { pivot::definitions(cluster.config().await?).await })?;
    ensure!(!objects.is_empty(), "the cluster has no DaemonSet that `pivot` made");
    print(objects.iter().map(to_yaml).collect::<Result<Vec<_>>>()?.join("---\n"))?;
    Ok(ExitCode::SUCCESS)
}
