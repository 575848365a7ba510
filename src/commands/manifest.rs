//! `manifest`: prints the install manifest.

use std::process::ExitCode;

use anyhow::Result;

use super::output::print;
use crate::commands::install;

#[derive(clap::Args)]
#[command(after_help = "Example:
  pod-checkpointer manifest --image registry.example/pod-checkpointer:0.1.0 | kubectl apply -f -")]
pub(crate) struct Args {
    /// The image that the DaemonSet runs
    #[arg(long)]
    image: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    print(install::manifest(args.image.as_deref())?)?;
    Ok(ExitCode::SUCCESS)
}
