//! QEMU, with as little as it can do with: it runs as `nobody`, and sees only the Debian system
//! and the guest's disk. Its user-mode network leads nowhere, and forwards one port from the
//! sandbox's own loopback.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Child;
use std::{fmt, fs};

use anyhow::Result;

use super::system::debian;
use crate::shell::{self, Run};

pub(super) const SSH_PORT: u16 = 2222;
const NOBODY: u32 = 65534;
const KVM: &str = "/dev/kvm";
/// Together they come to 3 GiB.
const MEMORY_MIB: u32 = 2688;
const TRANSLATED_CODE_MIB: u32 = 384;

pub(super) enum Machine {
    /// With the group that may use it.
    Kvm(u32),
    Emulated,
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if matches!(self, Self::Emulated) { "emulated" } else { "with KVM" })
    }
}

impl Machine {
    /// Its mounts end with the sandbox.
    pub(super) fn new(disk: &Path) -> Result<Self> {
        chown(disk, Some(NOBODY), Some(NOBODY))?;
        cmd!("mount", "--bind", disk, debian().join("disk")).run()?;
        let Some(group) = kvm_group()? else { return Ok(Self::Emulated) };
        cmd!("mount", "--bind", KVM, debian().join("dev/kvm")).run()?;
        Ok(Self::Kvm(group))
    }

    /// QEMU exits when the guest powers off, reboots or panics.
    pub(super) fn start(&self, console: &Path) -> Result<Child> {
        let (group, processor) = match *self {
            Self::Kvm(group) => (group, "kvm -cpu host".to_owned()),
            // Newer instructions are slower to emulate than those that they replace.
            Self::Emulated => (NOBODY, format!("tcg,tb-size={TRANSLATED_CODE_MIB} -cpu Westmere")),
        };
        let forward = format!("hostfwd=tcp:127.0.0.1:{SSH_PORT}-:22");
        // An emulated timer can fail the kernel's check, and an empty guest has nothing to protect.
        let kernel = "root=/dev/vda console=ttyS0 panic=1 no_timer_check mitigations=off";
        let qemu = cmd!("setpriv", "--no-new-privs", "chroot")
            .words(&format!("--userspec={NOBODY}:{NOBODY} --groups={group}"))
            .arg(debian())
            .words(&format!("qemu-system-x86_64 -accel {processor} -smp 2 -m {MEMORY_MIB}"))
            .words("-machine q35 -nodefaults -display none -serial stdio -no-reboot")
            .words("-device virtio-rng-pci -drive file=/disk,format=raw,if=virtio")
            .words(&format!("-nic user,model=virtio-net-pci,restrict=on,{forward}"))
            .args(["-kernel", "/vmlinuz", "-initrd", "/initrd.img", "-append", kernel])
            .stdout(shell::append_to(console)?)
            .stderr(shell::append_to(console)?)
            .spawn()?;
        Ok(qemu)
    }
}

/// The device can be there on a processor that offers nothing.
fn kvm_group() -> Result<Option<u32>> {
    let processor = shell::read("/proc/cpuinfo")?;
    let is_offered = processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    let device = fs::metadata(KVM).ok().filter(|it| is_offered && it.mode() & 0o060 == 0o060);
    Ok(device.map(|device| device.gid()))
}
