//! A cgroup for each node, so that the kubelets of one machine do not fight over `/kubepods`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::{shell, wait};

const MOUNT: &str = "/sys/fs/cgroup";
const NAME: &str = "pod-checkpointer-e2e";

pub(crate) fn version() -> &'static str {
    if unified() { "v2" } else { "v1" }
}

fn unified() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

/// Our cgroup in each hierarchy. In v1 it is under the caller's own, whose limits then hold. In v2
/// a cgroup with processes cannot share out controllers, so ours is at the top.
fn roots() -> Result<Vec<PathBuf>> {
    if unified() {
        return Ok(vec![Path::new(MOUNT).join(NAME)]);
    }
    let root = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let hierarchy = controllers.trim_start_matches("name=");
        (!hierarchy.is_empty()).then(|| Path::new(&format!("{MOUNT}/{hierarchy}{path}")).join(NAME))
    };
    Ok(shell::read("/proc/self/cgroup")?.lines().filter_map(root).collect())
}

pub(super) fn join(node: &str, pid: u32) -> Result<()> {
    for root in roots()? {
        create(&root)?;
        if unified() {
            for controller in shell::read(root.join("cgroup.controllers"))?.split_whitespace() {
                shell::write(root.join("cgroup.subtree_control"), format!("+{controller}"))?;
            }
        }
        create(&root.join(node))?;
        shell::write(root.join(node).join("cgroup.procs"), pid.to_string())?;
    }
    Ok(())
}

fn create(cgroup: &Path) -> Result<()> {
    fs::create_dir_all(cgroup).with_context(|| format!("create {}", cgroup.display()))?;
    // A new v1 cpuset has no processors and no memory.
    for setting in ["cpuset.cpus", "cpuset.mems"] {
        if !unified() && cgroup.join(setting).exists() {
            shell::write(cgroup.join(setting), shell::read(cgroup.with_file_name(setting))?)?;
        }
    }
    Ok(())
}

pub(super) fn remove(node: &str) -> Result<()> {
    roots()?.iter().try_for_each(|root| remove_once_empty(&root.join(node)))
}

pub(crate) fn remove_all() -> Result<()> {
    roots()?.iter().try_for_each(|root| remove_once_empty(root))
}

fn remove_once_empty(cgroup: &Path) -> Result<()> {
    fn remove_tree(cgroup: &Path) -> Result<()> {
        if cgroup.is_dir() {
            shell::entries(cgroup).iter().try_for_each(|child| remove_tree(child))?;
            fs::remove_dir(cgroup).with_context(|| format!("remove {}", cgroup.display()))?;
        }
        Ok(())
    }
    wait::within(Duration::from_mins(1), "a cgroup is empty", || remove_tree(cgroup))
}
