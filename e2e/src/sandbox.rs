//! Mount, PID and network namespaces that hold every cluster.
//!
//! However a job ends, the kernel takes its processes, mounts, loop devices and network links away
//! with them. That leaves only cgroups and one folder to remove.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::cluster::{cgroup, network};
use crate::shell::{self, Run};
use crate::{Options, install, vm, wait};

/// Each run has a folder here, which stays only if it holds the logs of a failure.
pub(crate) const RUNS: &str = "/var/tmp/pod-checkpointer-e2e";
const LOCK: &str = "/run/lock/pod-checkpointer-e2e.lock";
const TICK: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    /// Scenarios that share one cluster, in order.
    Scenarios(Vec<String>),
    Demo,
    /// One row of the benchmark.
    Measure(String),
    Guest(vm::Scenario),
}

/// The view from outside: runs jobs, each in a new sandbox.
pub(crate) struct Launcher {
    folder: PathBuf,
    options: Options,
    interrupted: Arc<AtomicBool>,
}

/// How a job ended.
pub(crate) struct Ending {
    pub(crate) success: bool,
    /// What the job gave to [`Sandbox::report`].
    pub(crate) reports: Vec<String>,
    pub(crate) logs: PathBuf,
}

impl Launcher {
    /// It may start the program again, so nothing must have been done or printed yet.
    pub(crate) fn new(options: &Options) -> Result<Self> {
        install::require_root()?;
        cgroup::claim()?;
        install::everything(&options.kubernetes)?;
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        let folder = runs()?.join(format!("{now}-{}", std::process::id()));
        let mut launcher = Self { folder, options: options.clone(), interrupted };

        // Copies, so that a build during the run changes nothing.
        launcher.options.binary = launcher.hold(&options.binary, "pod-checkpointer")?;
        launcher.hold(Path::new("/proc/self/exe"), "e2e")?;
        if let Some(image) = &options.image {
            launcher.options.image = Some(launcher.hold(image, "image.tar")?);
        }
        Ok(launcher)
    }

    fn hold(&self, file: &Path, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join("bin");
        fs::create_dir_all(&folder)?;
        fs::copy(file, folder.join(name)).with_context(|| format!("copy {}", file.display()))?;
        Ok(folder.join(name))
    }

    /// Runs the job once no other cluster runs on this machine. An interruption is an error.
    pub(crate) fn run(&self, name: &str, job: &Job) -> Result<Ending> {
        let _lock = self.lock()?;
        let folder = self.folder.join(name);
        shell::write(folder.join("job.json"), serde_json::to_string(&(&self.options, job))?)?;
        cgroup::remove_all()?;

        // The shell is PID 1, and reaps orphans: a node cannot die while one of its own lingers.
        let mut child = cmd!("setpriv", "--pdeathsig", "KILL", "unshare")
            .words("--mount --net --pid --fork --kill-child --mount-proc")
            .args(["bash", "-c", r#""$0" inside "$1"; exit"#])
            .args([self.folder.join("bin/e2e"), folder.clone()])
            .env_clear()
            .env("PATH", install::search_path(self.options.containerd))
            .process_group(0)
            .spawn()
            .context("open the sandbox")?;
        while child.try_wait()?.is_none() {
            if self.check_interruption().is_err() {
                child.kill()?;
            }
            sleep(TICK);
        }
        let success = child.wait()?.success();
        cgroup::remove_all()?;

        let reports = shell::read(folder.join("reports")).unwrap_or_default();
        cmd!("rm", "-rf", "memory", "disks", "reports", "job.json").current_dir(&folder).run()?;
        if (success && !self.options.keep_logs) || self.check_interruption().is_err() {
            fs::remove_dir_all(&folder)?;
        }
        self.check_interruption()?;
        Ok(Ending { success, reports: reports.lines().map(String::from).collect(), logs: folder })
    }

    /// Two clusters would starve each other, and share their cgroups.
    fn lock(&self) -> Result<fs::File> {
        let lock = shell::append_to(LOCK)?;
        if lock.try_lock().is_ok() {
            return Ok(lock);
        }
        println!("waiting for another cluster on this machine to end");
        // A blocking wait gets its turn between two jobs of a long run, where polling would not.
        let waiter = std::thread::spawn(move || lock.lock().map(|()| lock));
        while !waiter.is_finished() {
            self.check_interruption()?;
            sleep(TICK);
        }
        Ok(waiter.join().ok().context("wait for the lock")??)
    }

    fn check_interruption(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.folder.join("bin"));
        let _ = fs::remove_dir(&self.folder);
    }
}

/// Anyone may make this folder first, and root runs programs from it.
fn runs() -> Result<&'static Path> {
    fs::create_dir_all(RUNS)?;
    let found = fs::symlink_metadata(RUNS)?;
    let others_may_write = found.mode() & 0o002 != 0;
    ensure!(
        found.is_dir() && found.uid() == 0 && !others_may_write,
        "{RUNS} is not a folder of root's alone: remove it"
    );
    Ok(Path::new(RUNS))
}

/// The view from inside.
#[derive(Clone)]
pub(crate) struct Sandbox {
    pub(crate) options: Options,
    /// Outlives the sandbox if the job fails.
    pub(crate) logs: PathBuf,
}

impl Sandbox {
    pub(crate) fn enter(folder: PathBuf) -> Result<(Self, Job)> {
        ensure!(
            rustix::process::getppid().is_some_and(rustix::process::Pid::is_init),
            "not in a sandbox"
        );
        let (options, job): (Options, _) =
            serde_json::from_str(&shell::read(folder.join("job.json"))?)?;
        wait::set_patience(Duration::from_secs(options.patience));
        network::create_switch()?;
        Ok((Self { options, logs: folder }, job))
    }

    /// Passes one line to the outside.
    pub(crate) fn report(&self, line: &str) -> Result<()> {
        use std::io::Write;
        Ok(writeln!(shell::append_to(self.logs.join("reports"))?, "{line}")?)
    }

    /// Where a cluster keeps what is in memory.
    pub(crate) fn memory(&self) -> PathBuf {
        self.logs.join("memory")
    }

    /// Where a cluster keeps the images of its nodes' disks.
    pub(crate) fn disks(&self) -> PathBuf {
        self.logs.join("disks")
    }
}
