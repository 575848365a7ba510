//! Scenarios in a virtual machine, for what namespaces cannot show: systemd, cgroup v2, a real boot
//! and shutdown, and a power cut to the whole disk.

mod demo;
mod guest;
mod master;
mod qemu;
mod system;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use self::guest::Guest;
use crate::Options;
use crate::sandbox::{Job, Launcher, Sandbox};

#[derive(Args)]
pub(crate) struct Selection {
    /// Only these.
    scenarios: Vec<Scenario>,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Scenario {
    /// kubeadm, the README's install, and then a reboot, a graceful shutdown and a power cut.
    Master,
    /// What `make demo` runs, which must leave no service behind.
    Demo,
}

pub(crate) fn run(selection: &Selection, options: &Options) -> Result<()> {
    let launcher = Launcher::new(options)?;
    system::install()?;
    let chosen = &selection.scenarios;
    for scenario in if chosen.is_empty() { Scenario::value_variants() } else { chosen } {
        let name = format!("vm_{scenario:?}").to_lowercase();
        println!("running {name}");
        let ending = launcher.run(&name, &Job::Guest(*scenario))?;
        ensure!(ending.success, "{name} failed: see {}", ending.logs.display());
        println!("ok {name}");
    }
    Ok(())
}

/// Inside the sandbox, whose end is QEMU's too.
pub(crate) fn run_guest(sandbox: &Sandbox, scenario: Scenario) -> Result<()> {
    match scenario {
        Scenario::Master => Guest::with(sandbox, master::prepare, master::run),
        Scenario::Demo => Guest::with(sandbox, demo::prepare, demo::run),
    }
}
