//! `completions`: a shell's completion script.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::output::print;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(pod-checkpointer completions bash)
  pod-checkpointer completions zsh >\"${fpath[1]}/_pod-checkpointer\"")]
pub(crate) struct Args {
    /// The shell that will read it
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut super::Cli::command(),
        "pod-checkpointer",
        &mut script,
    );
    print(script)?;
    Ok(ExitCode::SUCCESS)
}
