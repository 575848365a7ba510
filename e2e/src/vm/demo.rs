//! The harness's own demo, as on a newcomer's machine. An emulated guest could not build it.

use std::env;

use anyhow::{Result, ensure};

use super::guest::{Guest, until};
use super::system::Draft;
use crate::sandbox::Sandbox;
use crate::{Options, install};

/// All that the demo could leave behind.
const LEFT_BEHIND: &str = "systemctl list-unit-files --no-legend --state=enabled | tr -s ' '
    systemctl list-units --plain --no-legend --type=service --state=running,failed | cut -d' ' -f1
    find /sys/fs/cgroup -name 'pod-checkpointer*' -o -name 'kubepods*'
    pgrep --list-name 'kube|etcd|haproxy|shim' || true
    losetup --all
    ip -brief link";

pub(super) fn prepare(sandbox: &Sandbox, draft: &Draft) -> Result<()> {
    draft.add(&env::current_exe()?, "/root/target/debug/e2e")?;
    draft.add(&sandbox.options.binary, "/root/target/release/pod-checkpointer")?;
    let folders = install::folders(&sandbox.options.kubernetes);
    folders.iter().try_for_each(|folder| draft.add(folder, &folder.to_string_lossy()))
}

pub(super) fn run(guest: &mut Guest) -> Result<()> {
    guest.sh("systemctl is-system-running --wait")?;
    let before = guest.sh(LEFT_BEHIND)?;
    let Options { kubernetes, patience, load_period, .. } = &guest.sandbox.options;
    let flags =
        format!("--kubernetes {kubernetes} --patience {patience} --load-period {load_period}");
    guest.show(&format!("target/debug/e2e {flags} --keep-logs demo"))?;
    // The demo has installed it, and Debian starts it then.
    guest.sh("systemctl cat haproxy.service")?;
    until("the machine is as it was", || {
        let after = guest.sh(LEFT_BEHIND)?;
        ensure!(after == before, "it had\n{before}and now has\n{after}");
        Ok(())
    })
}
