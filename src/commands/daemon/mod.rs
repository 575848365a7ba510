//! With no command: the daemon.

mod config;
mod lead;
mod life;
mod supervisor;
mod unwatched;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use self::config::Config;
use super::node::{NodeArgs, duration, positive_duration};
use crate::model::keys;
use crate::observe::task;
use crate::plan::{Identity, Settings};
use crate::report;

#[derive(Args)]
pub(crate) struct DaemonArgs {
    /// This node's name in the API, which need not be its hostname
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    node_name: Option<String>,

    /// The checkpointer's own pod
    #[arg(long, env = "POD_NAME", value_name = "NAME")]
    pod_name: Option<String>,

    /// The namespace of the checkpointer's own pod
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME", default_value = "kube-system")]
    pod_namespace: String,

    /// The identity to read the API with [default: the kubelet's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The namespaces whose pods may ask for a checkpoint [default: kube-system and its own]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = NonEmptyStringValueParser::new())]
    namespaces: Vec<String>,

    /// How long the API must answer with a checkpoint stopped before it is erased
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    checkpoint_grace_period: Duration,

    /// How long a revision must serve to be proven
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    trial_period: Duration,

    /// How long a pod may take to serve before its revision has failed
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = positive_duration)]
    handover_timeout: Duration,

    /// Where to serve metrics and health
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:10271")]
    listen_address: SocketAddr,

    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    #[command(flatten)]
    node: NodeArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl DaemonArgs {
    pub(crate) fn run(self) -> Result<ExitCode> {
        report::start_logging(self.log_format == LogFormat::Json);
        let config = self.config()?;
        // A core dump would hold Secrets.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        if rustix::process::getpid().is_init() {
            return task::block_on(supervisor::supervise());
        }
        task::block_on(life::run(&config))?;
        Ok(ExitCode::SUCCESS)
    }

    fn config(self) -> Result<Config> {
        let node_name =
            self.node_name.context("the node's name is needed: set --node-name or NODE_NAME")?;
        let mut namespaces = BTreeSet::from_iter(self.namespaces);
        if namespaces.is_empty() {
            namespaces.extend(["kube-system".to_owned(), self.pod_namespace.clone()]);
        }
        let identity = match (std::env::var(keys::STATIC_COPY), self.pod_name) {
            (Ok(workload), _) => Identity::StaticCopy(workload.parse().context(keys::STATIC_COPY)?),
            (Err(_), Some(name)) => Identity::Pod { namespace: self.pod_namespace, name },
            (Err(_), None) => Identity::Process,
        };
        Ok(Config {
            node_name,
            kubeconfig: self.kubeconfig,
            namespaces,
            layout: self.node.layout(),
            runtime: self.node.runtime(),
            lock_file: self.node.lock_file,
            listen: self.listen_address,
            settings: Settings {
                grace_period: self.checkpoint_grace_period,
                trial_period: self.trial_period,
                handover_timeout: self.handover_timeout,
                identity,
            },
        })
    }
}
