//! Finds a cluster as kubectl does.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use crate::observe::api;

pub(super) const KUBEADM_ADMIN: &str = "/etc/kubernetes/admin.conf";

#[derive(clap::Args)]
#[command(next_help_heading = "The cluster")]
pub(crate) struct ClusterArgs {
    /// The identity to read it with [default: KUBECONFIG, ~/.kube/config, /etc/kubernetes/admin.conf]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterArgs {
    /// For a command that reads only this node.
    pub(super) fn check_unused(&self) -> Result<()> {
        let is_given = self.kubeconfig.is_some() || self.context.is_some();
        ensure!(!is_given, "--kubeconfig and --context need --all-nodes");
        Ok(())
    }

    pub(super) async fn connect(&self) -> Result<Client> {
        api::client(self.config().await?).context("cannot use the kubeconfig")
    }

    pub(super) async fn config(&self) -> Result<Config> {
        let path = self.kubeconfig.as_deref().or_else(on_a_master);
        let kubeconfig = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let kubeconfig = kubeconfig.map_err(|error| match error {
            // The parser's own error would quote the lines around the fault, keys and all.
            KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid"),
            other => anyhow!("{other}"),
        })?;
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        config.context("cannot use the kubeconfig")
    }
}

/// For a user who has no kubeconfig of their own.
fn on_a_master<'a>() -> Option<&'a Path> {
    let has_own = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    Some(Path::new(KUBEADM_ADMIN)).filter(|path| !has_own && path.exists())
}
