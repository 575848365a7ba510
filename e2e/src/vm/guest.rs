//! One machine in QEMU, reached by ssh.
//!
//! QEMU runs as `nobody`. Its user-mode network leads nowhere, and forwards one port from the
//! sandbox's own loopback.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;
use std::process::Child;

use anyhow::{Context, Result};

use super::system::{self, Draft};
use crate::sandbox::Sandbox;
use crate::shell::{self, Run};
use crate::wait;

const NOBODY: u32 = 65534;
const SSH_PORT: u16 = 2222;
/// With the emulator's translated code, they come to 3 GiB.
const MEMORY: &str = "2688M";
const TRANSLATED_CODE_MIB: u32 = 384;

pub(super) struct Guest<'a> {
    pub(super) sandbox: &'a Sandbox,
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
        let mut guest = Self { sandbox, qemu: None };
        fs::create_dir_all(sandbox.disks())?;
        let draft = Draft::new(guest.file("root"))?;
        draft.add(&guest.configure_ssh()?, "/root/.ssh/authorized_keys")?;
        prepare(sandbox, &draft)?;
        draft.into_disk(&guest.file("disk"))?;
        chown(guest.file("disk"), Some(NOBODY), Some(NOBODY))?;

        let result = guest.power_on().and_then(|()| work(&mut guest));
        if result.is_err() || sandbox.options.keep_logs {
            guest.collect_evidence();
        }
        result
    }

    /// One of this machine's, which ends with the guest.
    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.sandbox.disks().join(name)
    }

    /// With this as its `-F`, ssh or scp reaches the guest by any name.
    pub(super) fn ssh_config(&self) -> PathBuf {
        self.file("ssh_config")
    }

    /// Gives the public key.
    fn configure_ssh(&self) -> Result<PathBuf> {
        cmd!("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.file("key")).run()?;
        let settings = format!(
            "HostName 127.0.0.1
             Port {SSH_PORT}
             User root
             IdentityFile {}
             ControlPath {}
             ControlMaster auto
             ControlPersist yes
             BatchMode yes
             ConnectTimeout 60
             StrictHostKeyChecking no
             UserKnownHostsFile /dev/null
             LogLevel error",
            self.file("key").display(),
            self.file("connection").display(),
        );
        shell::write(self.ssh_config(), settings)?;
        Ok(self.file("key.pub"))
    }

    pub(super) fn power_on(&mut self) -> Result<()> {
        let (groups, accelerator) = match kvm_group()? {
            Some(group) => (format!("--groups={group}"), "kvm".to_owned()),
            None => ("--clear-groups".to_owned(), format!("tcg,tb-size={TRANSLATED_CODE_MIB}")),
        };
        let console = shell::append_to(self.sandbox.logs.join("console.log"))?;
        let qemu = cmd!("setpriv", groups)
            .words(&format!("--reuid {NOBODY} --regid {NOBODY} --no-new-privs qemu-system-x86_64"))
            .words(&format!("-accel {accelerator} -machine q35 -cpu max -smp 2 -m {MEMORY}"))
            .words("-nodefaults -display none -serial stdio -no-reboot -device virtio-rng-pci")
            .arg("-nic")
            .arg(format!(
                "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{SSH_PORT}-:22"
            ))
            .args(["-drive", &format!("file={},format=raw,if=virtio", self.file("disk").display())])
            .words("-kernel vmlinuz -initrd initrd.img")
            .args(["-append", "root=/dev/vda console=ttyS0"])
            .current_dir(system::debian())
            .stdout(console.try_clone()?)
            .stderr(console)
            .spawn()?;
        self.qemu = Some(qemu);
        wait::note(format!("the guest powers on, with {accelerator}"));
        wait::until("it answers", || self.sh("true")).map(drop)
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

    /// Runs a script as root, and gives its output. Any failing command is an error.
    pub(super) fn sh(&self, script: &str) -> Result<String> {
        // bash reads a group whole, so no command in it can take the rest for its input.
        cmd!("ssh", "-F", self.ssh_config(), "master", "bash -euo pipefail")
            .feed(&format!("{{\n{script}\n}}\n"))
            .with_context(|| format!("run `{}`", script.lines().next().unwrap_or_default()))
    }

    /// Best effort: the guest may be in any state.
    fn collect_evidence(&self) {
        for (name, script) in [
            ("journal.log", "journalctl --output short-precise"),
            ("pods.log", "tail --lines 2000 /var/log/pods/*/*/*.log"),
            ("status.json", "pod-checkpointer status -o json || true"),
        ] {
            let text = self.sh(script).unwrap_or_else(|error| format!("{error:#}"));
            let _ = shell::write(self.sandbox.logs.join(name), text);
        }
    }
}

/// The group that may use KVM, if the processor offers it. `/dev/kvm` can be there without that.
fn kvm_group() -> Result<Option<u32>> {
    let processor = shell::read("/proc/cpuinfo")?;
    let is_offered = processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    let device =
        fs::metadata("/dev/kvm").ok().filter(|it| is_offered && it.mode() & 0o060 == 0o060);
    Ok(device.map(|device| device.gid()))
}
