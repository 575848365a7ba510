//! Finds a cluster as kubectl does.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use crate::observe::api;

#[derive(clap::Args)]
#[command(next_help_heading = "All nodes")]
pub(super) struct ClusterArgs {
    /// An identity that may list Nodes and pods [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterArgs {
    pub(super) fn is_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub(super) async fn connect(&self) -> Result<Client> {
        let kubeconfig =
            self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let kubeconfig = kubeconfig.map_err(|error| match error {
            // The parser's own error would quote the lines around the fault, keys and all.
            KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid"),
            other => anyhow!("{other}"),
        })?;
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        api::client(config.context("cannot use the kubeconfig")?)
            .context("cannot use the kubeconfig")
    }
}
