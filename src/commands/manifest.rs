//! `manifest`: prints the install manifest.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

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
    std::io::stdout().write_all(install::manifest(args.image.as_deref())?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
