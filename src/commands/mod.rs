//! Arguments and output, one file a command.

/// One line on standard output.
macro_rules! say {
    ($($words:tt)*) => {
        crate::commands::output::line(std::io::stdout(), format_args!($($words)*))
    };
}

/// One line on standard error.
macro_rules! tell {
    ($($words:tt)*) => {
        crate::commands::output::line(std::io::stderr(), format_args!($($words)*))
    };
}

mod adoption;
mod backup;
mod cluster;
mod completions;
mod crash_log;
mod daemon;
mod daemon_sets;
mod export;
mod forget;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod go_flags;
mod history;
mod install;
mod launch;
mod manifest;
mod memory;
mod node;
mod order;
mod output;
mod pause;
mod pivot;
mod plugin;
mod purge;
mod rehearse;
mod remote;
mod render;
mod rescue;
mod restore;
mod rollback;
mod status;
mod unpivot;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps a self-hosted Kubernetes control plane alive through power cuts and bad rollouts.
///
/// With no command it runs the daemon.
#[derive(Parser)]
#[command(name = "pod-checkpointer", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "\
Examples:
  pod-checkpointer manifest | kubectl apply -f -   Install it on every master
  pod-checkpointer render -f pod.yaml              See a pod's checkpoint, with no cluster
  pod-checkpointer status                          See what runs on this node
  pod-checkpointer status --wait 5m && reboot      Reboot once it is safe")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    daemon: daemon::DaemonArgs,
}

#[derive(Subcommand)]
enum Command {
    /// List a workload's revisions, their verdicts, and what changed between them
    History(history::Args),
    /// Start what a boot would start, beside the live parent, and see it serve
    Rehearse(rehearse::Args),
    /// Activate an earlier revision and pin it, or end the pin
    Rollback(rollback::Args),
    /// Write a revision as a plain static pod, with its files, for editing
    Export(export::Args),
    /// Write one archive from which this master's control plane can boot on a fresh disk
    Backup(backup::Args),
    /// Put a backup's files in place
    Restore(restore::Args),
    /// Activate and judge nothing until `resume`
    Pause(pause::PauseArgs),
    /// End a pause
    Resume(pause::ResumeArgs),
    /// Erase one workload's checkpoint from this node
    Forget(forget::Args),
    /// Erase every checkpoint from this node
    Purge(purge::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Print the DaemonSets that `pivot` made, as they are now, for Git
    Daemonsets(cluster::ClusterArgs),
    /// Print the install manifest
    Manifest(manifest::Args),
    /// Turn this node's static control plane into a self-hosted one
    Pivot(pivot::Args),
    /// Print the checkpoint that each workload in a file would get, with no cluster
    Render(render::Args),
    /// Say what runs now, and whether this node is safe to reboot
    Status(status::Args),
    /// Turn this node's self-hosted control plane back into static pods
    Unpivot(pivot::SharedArgs),
}

/// Runs the command line of this process.
pub fn run() -> ExitCode {
    if let Some(failure) = launch::run_if_asked() {
        return failure;
    }
    if plugin::Plugin::is_asked() {
        return plugin::Plugin::try_parse().map_or_else(|e| usage(&e), |plugin| exit(plugin.run()));
    }
    let cli = match Cli::try_parse_from(go_flags::translate(std::env::args_os())) {
        Ok(cli) => cli,
        Err(error) => return usage(&error),
    };
    let outcome = match cli.command {
        None => cli.daemon.run(),
        Some(Command::Completions(args)) => completions::run(&args),
        Some(Command::Status(args)) => status::run(&args),
        Some(Command::Render(args)) => render::run(&args),
        Some(Command::History(args)) => history::run(&args),
        Some(Command::Rehearse(args)) => rehearse::run(&args),
        Some(Command::Rollback(args)) => rollback::run(&args),
        Some(Command::Export(args)) => export::run(&args),
        Some(Command::Backup(args)) => backup::run(&args),
        Some(Command::Restore(args)) => restore::run(&args),
        Some(Command::Pause(args)) => pause::pause(&args),
        Some(Command::Resume(args)) => pause::resume(&args),
        Some(Command::Forget(args)) => forget::run(&args),
        Some(Command::Purge(args)) => purge::run(&args),
        Some(Command::Pivot(args)) => pivot::run(&args),
        Some(Command::Unpivot(args)) => unpivot::run(&args),
        Some(Command::Daemonsets(args)) => daemon_sets::run(&args),
        Some(Command::Manifest(args)) => manifest::run(&args),
    };
    exit(outcome)
}

fn exit(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        tell!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// One line, because a pod's status and a log collector show little more.
fn usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        error.exit();
    }
    let text = error.to_string();
    let cause: Vec<&str> =
        text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    tell!("{}; see --help", cause.join(" "));
    ExitCode::from(2)
}
