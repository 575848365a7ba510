//! Power, and the disk under `/etc/kubernetes` that loses what was not synced when the power goes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};
use rustix::process::{Pid, Signal, kill_process};

use super::{Node, cgroup, network, node};
use crate::shell::{self, Run};
use crate::wait;

pub(super) const INIT: &str = include_str!("node-init.sh");

const FS_IOC_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
const WITHOUT_LOG_FLUSH: u32 = 2;

/// A node that has power.
pub(super) struct Machine {
    launcher: Child,
    init: u32,
}

impl Node {
    /// Gives the moment at which the node began to boot.
    pub(crate) fn power_on(&self) -> Result<Instant> {
        ensure!(!self.is_on(), "{} is already on", self.name);
        let logs = self.path("/var/log");
        fs::create_dir_all(&logs)?;
        // It waits for its cgroup and its network link.
        let gate = r#"read -r && exec unshare --cgroup bash -c "$0" node-init "$@""#;
        let mut launcher = cmd!("unshare")
            .words("--mount --net --pid --uts --ipc --fork --mount-proc")
            .args(["bash", "-c", gate, INIT, &self.name, &self.address(), network::SWITCH])
            .args([self.sandbox.memory(), logs.clone()])
            .env("PATH", node::search_path())
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(shell::append_to(logs.join("init.log"))?)
            .stderr(shell::append_to(logs.join("init.log"))?)
            .spawn()?;
        let children = format!("/proc/{0}/task/{0}/children", launcher.id());
        let init = wait::quietly("the node has a PID 1", || {
            Ok(shell::read(&children)?.trim().parse()?)
        })?;
        cgroup::join(&self.name, init)?;
        self.plug_in(init)?;
        launcher.stdin.take().context("no pipe to the node")?.write_all(b"\n")?;
        let start = Instant::now();
        *self.machine() = Some(Machine { launcher, init });
        wait::note(format!("{} powers on", self.name));
        wait::quietly("the node has booted", || {
            ensure!(self.path("/run/kmsg").exists(), "{}", self.read("/var/log/init.log")?);
            Ok(start)
        })
    }

    /// Every process dies at once, and what was not synced under `/etc/kubernetes` is lost.
    pub(crate) fn power_off(&self) -> Result<()> {
        wait::note(format!("{} loses power", self.name));
        self.cut()
    }

    pub(crate) fn power_cycle(&self) -> Result<Instant> {
        self.power_off()?;
        self.power_on()
    }

    pub(super) fn cut(&self) -> Result<()> {
        let Machine { mut launcher, init } = self.machine().take().context("the node is off")?;
        let init = Pid::from_raw(init.try_into()?).context("no PID")?;
        let disk = File::open(self.disk())?;
        // The request stops whichever file system holds the folder.
        let around = fs::metadata(self.disk().join(".."))?;
        ensure!(disk.metadata()?.dev() != around.dev(), "{} has no disk mounted", self.name);
        // SAFETY: this request reads one u32, and the setter gives it one.
        #[expect(unsafe_code, reason = "no safe wrapper has this request")]
        unsafe {
            ioctl(&disk, Setter::<FS_IOC_SHUTDOWN, u32>::new(WITHOUT_LOG_FLUSH))?;
        }
        drop(disk);
        // A machine without power does not close its connections.
        self.unplug()?;
        kill_process(init, Signal::KILL)?;
        launcher.wait()?;
        cgroup::remove(&self.name)?;
        self.unmount_disk()?;
        self.mount_disk()
    }

    pub(crate) fn is_on(&self) -> bool {
        self.machine().is_some()
    }

    /// The node's PID 1, as the scenario sees it. With the power off, no process has this PID.
    pub(super) fn init(&self) -> u32 {
        self.machine().as_ref().map_or(0, |machine| machine.init)
    }

    fn machine(&self) -> MutexGuard<'_, Option<Machine>> {
        self.machine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.disk())?)?)
    }

    fn disk(&self) -> PathBuf {
        self.path("/etc/kubernetes")
    }

    pub(super) fn disk_image(&self) -> PathBuf {
        self.sandbox.disks().join(format!("{}.img", self.name))
    }

    pub(super) fn format_disk(&self) -> Result<()> {
        File::create(self.disk_image())?.set_len(1 << 30)?;
        let options = "-q -J size=8 -N 16384 -E lazy_itable_init=0,lazy_journal_init=0";
        cmd!("mkfs.ext4", self.disk_image()).words(options).run().map(drop)
    }

    pub(super) fn mount_disk(&self) -> Result<()> {
        cmd!("mount", "--mkdir", "-o", "loop", self.disk_image(), self.disk()).run().map(drop)
    }

    pub(super) fn unmount_disk(&self) -> Result<()> {
        wait::quietly("the disk is unmounted", || cmd!("umount", self.disk()).run())?;
        // Mounted again while a dying namespace still holds it, the disk would come back dead.
        wait::quietly("the disk is released", || {
            let holder = cmd!("losetup", "--associated", self.disk_image()).run()?;
            ensure!(holder.is_empty(), "{holder}");
            Ok(())
        })
    }
}
