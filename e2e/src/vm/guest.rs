//! One virtual machine, reached by ssh.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::qemu::{Machine, SSH_PORT};
use super::system::Draft;
use crate::sandbox::{RUNS, Sandbox};
use crate::shell::{self, Run};
use crate::wait;

/// Each look costs an emulated guest a second or so.
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);

pub(super) struct Guest<'a> {
    pub(super) sandbox: &'a Sandbox,
    machine: Machine,
    qemu: Option<Child>,
}

impl<'a> Guest<'a> {
    /// Boots a fresh system with the files that `prepare` adds, and works on it. A failure leaves
    /// evidence in the logs.
    pub(super) fn with(
        sandbox: &'a Sandbox,
        prepare: fn(&Sandbox, &Draft) -> Result<()>,
        work: fn(&mut Guest) -> Result<()>,
    ) -> Result<()> {
        fs::create_dir_all(sandbox.disks())?;
        let (draft, disk) =
            (Draft::new(sandbox.disks().join("root"))?, sandbox.disks().join("disk"));
        draft.add(&configure_ssh(sandbox)?, "/root/.ssh/authorized_keys")?;
        prepare(sandbox, &draft)?;
        draft.into_disk(&disk)?;

        let mut guest = Self { sandbox, machine: Machine::new(&disk)?, qemu: None };
        let result = guest.power_on().and_then(|()| work(&mut guest));
        if result.is_err() || sandbox.options.keep_logs {
            guest.collect_evidence();
        }
        result
    }

    pub(super) fn power_on(&mut self) -> Result<()> {
        self.qemu = Some(self.machine.start(&self.sandbox.logs.join("console.log"))?);
        wait::note(format!("the guest powers on, {}", self.machine));
        until("it answers", || self.sh("true")).map(drop)
    }

    /// All that the guest's kernel has not written is lost, on the whole disk.
    pub(super) fn kill(&mut self) -> Result<()> {
        self.qemu.as_mut().context("the guest is off")?.kill()?;
        self.wait_until_off()
    }

    /// By `systemctl` with this verb. A reboot too ends with the power off.
    pub(super) fn shut_down(&mut self, verb: &str) -> Result<()> {
        // Not at once, or the connection could end before the command has answered.
        self.sh(&format!("systemctl {verb} --when=+2s"))?;
        wait::note(format!("systemctl {verb}"));
        self.wait_until_off()
    }

    fn wait_until_off(&mut self) -> Result<()> {
        let mut qemu = self.qemu.take().context("the guest is off")?;
        wait::until("the guest is off", || qemu.try_wait()?.context("QEMU runs")).map(drop)
    }

    /// A command line to run as root.
    pub(super) fn command(&self, line: &str) -> Command {
        cmd!("ssh", "-F", ssh_config(self.sandbox), "master", line)
    }

    /// Runs a script, and gives its output. Any failing command is an error.
    pub(super) fn sh(&self, script: &str) -> Result<String> {
        // bash reads a group whole, so no command in it can take the rest for its input.
        self.command("bash -euo pipefail")
            .feed(&format!("{{\n{script}\n}}\n"))
            .with_context(|| format!("run `{}`", script.lines().next().unwrap_or_default()))
    }

    /// Runs a long command, whose output is shown as it comes.
    pub(super) fn show(&self, line: &str) -> Result<()> {
        ensure!(self.command(line).status()?.success(), "`{line}` failed");
        Ok(())
    }

    /// Best effort: the guest may be in any state.
    fn collect_evidence(&self) {
        let _ = self.sh("cd /var/log
            journalctl --output short-precise >journal.log
            pod-checkpointer status -o json &>status.json");
        for path in ["/var/log/*.log", "/var/log/status.json", "/var/log/pods", RUNS] {
            let (config, source) = (ssh_config(self.sandbox), format!("master:{path}"));
            let _ = cmd!("scp", "-r", "-F", config, source, self.sandbox.logs).run();
        }
    }
}

/// As [`wait::until`], for a check that looks into the guest.
pub(super) fn until<T>(what: &str, check: impl Fn() -> Result<T>) -> Result<T> {
    wait::until(what, || check().inspect_err(|_| sleep(BETWEEN_LOOKS)))
}

/// With this as its `-F`, ssh or scp reaches the guest by any name.
pub(super) fn ssh_config(sandbox: &Sandbox) -> PathBuf {
    sandbox.disks().join("ssh_config")
}

/// Gives the public key.
fn configure_ssh(sandbox: &Sandbox) -> Result<PathBuf> {
    let (key, connection) = (sandbox.disks().join("key"), sandbox.disks().join("connection"));
    cmd!("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).run()?;
    let settings = format!(
        "HostName 127.0.0.1
         Port {SSH_PORT}
         User root
         IdentityFile {}
         ControlPath {}
         ControlMaster auto
         ControlPersist yes
         BatchMode yes
         ConnectTimeout 30
         ServerAliveInterval 60
         StrictHostKeyChecking no
         UserKnownHostsFile /dev/null
         LogLevel error",
        key.display(),
        connection.display(),
    );
    shell::write(ssh_config(sandbox), settings)?;
    Ok(key.with_extension("pub"))
}
