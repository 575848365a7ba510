//! A real cluster in namespaces, and what runs on it. `docs/testing.md` is the manual.
//!
//! The program runs twice. Outside, it installs what is missing and opens a [`sandbox`]. Inside,
//! where there is no way out to the network, it starts clusters and works on them.

#[macro_use]
mod shell;

mod bench;
mod cluster;
mod demo;
mod image;
mod install;
mod released;
mod runner;
mod sandbox;
mod scenarios;
mod vm;
mod wait;

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::sandbox::{Job, Launcher, Sandbox};

#[derive(Parser)]
#[command(about)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args, Clone, Serialize, Deserialize)]
struct Options {
    /// The version of Kubernetes.
    #[arg(long, global = true, env = "K8S", default_value = "1.34.3")]
    kubernetes: String,
    /// Which containerd the nodes run.
    #[arg(long, global = true, default_value = "2")]
    containerd: Containerd,
    /// The pod-checkpointer to test.
    #[arg(long, global = true, env = "E2E_BINARY")]
    #[arg(default_value = "target/release/pod-checkpointer")]
    binary: PathBuf,
    /// An image archive to run in the cluster, in place of one made from the binary.
    #[arg(long, global = true, env = "E2E_IMAGE")]
    image: Option<PathBuf>,
    /// Put the binary into a snapshot that another build made, in place of self-hosting afresh.
    #[arg(long, global = true)]
    quick: bool,
    /// How many seconds a condition may take to hold.
    #[arg(long, global = true, default_value_t = 180)]
    patience: u64,
    /// Milliseconds between the requests of a load's busiest clients.
    #[arg(long, global = true, default_value = "50")]
    load_period: NonZeroU64,
    /// Keep the logs of what passes too.
    #[arg(long, global = true)]
    keep_logs: bool,
    /// How many cuts each of the `power_cuts_` scenarios makes.
    #[arg(long, global = true, default_value_t = 150)]
    cuts: u32,
    /// Their seed, in place of a random one.
    #[arg(long, global = true)]
    seed: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
enum Containerd {
    /// Version 2, from a newer Debian.
    #[value(name = "2")]
    Two,
    /// The one that this machine has.
    Machine,
}

#[derive(Subcommand)]
enum Command {
    /// Run scenarios.
    Run(runner::Selection),
    /// Name the scenarios that `run` would run.
    List(runner::Selection),
    /// Self-host a cluster, break it and narrate its recovery.
    Demo,
    /// Measure the binary at default settings.
    Bench(bench::Selection),
    /// Run scenarios in a virtual machine.
    Vm(vm::Selection),
    /// Install what a cluster needs.
    Setup,
    #[command(hide = true)]
    Inside { folder: PathBuf },
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { options, command }: Cli) -> Result<()> {
    match command {
        Command::Run(selection) => runner::run(&selection, &options),
        Command::List(selection) => runner::list(&selection),
        Command::Demo => {
            let ending = Launcher::new(&options)?.run("demo", &Job::Demo)?;
            ensure!(ending.success, "the demo failed: see {}", ending.logs.display());
            Ok(())
        }
        Command::Bench(selection) => bench::run(&selection, &options),
        Command::Vm(selection) => vm::run(&selection, &options),
        Command::Setup => install::everything(&options.kubernetes),
        Command::Inside { folder } => {
            let (sandbox, job) = Sandbox::enter(folder)?;
            match job {
                Job::Scenarios(names) => runner::run_chain(&sandbox, &names),
                Job::Demo => demo::run(&sandbox),
                Job::Measure(row) => bench::measure(&sandbox, &row),
                Job::Guest(scenario) => vm::run_guest(&sandbox, scenario),
            }
        }
    }
}
