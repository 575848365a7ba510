//! `manifest`: prints the install manifest.

use std::process::ExitCode;

use anyhow::Result;

use super::node::socket;
use super::output::print;
use crate::commands::install;

#[derive(clap::Args)]
#[command(after_help = "Example:
  pod-checkpointer manifest --image registry.example/pod-checkpointer:0.1.0 | kubectl apply -f -")]
pub(crate) struct Args {
    /// The image that the DaemonSet runs
    #[arg(long)]
    image: Option<String>,

    /// The runtime's socket, if it is not containerd's usual one
    #[arg(long, value_name = "SOCKET", value_parser = socket)]
    container_runtime_endpoint: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    print(install::manifest(args.image.as_deref(), args.container_runtime_endpoint.as_deref())?)?;
    Ok(ExitCode::SUCCESS)
}
