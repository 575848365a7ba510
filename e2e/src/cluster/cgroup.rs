//! A cgroup for each node, so that the kubelets of one machine do not fight over `/kubepods`.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run};
use crate::wait;

const MOUNT: &str = "/sys/fs/cgroup";
const NAME: &str = "pod-checkpointer-e2e";
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

pub(crate) fn version() -> &'static str {
    if unified() { "v2" } else { "v1" }
}

fn unified() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

/// Gets a cgroup that may be divided among nodes, or says why there is none.
///
/// systemd owns every cgroup that it has not delegated, and enables only the controllers that its
/// units ask for. So under systemd this starts the program again, in a scope that ends with it.
pub(crate) fn claim() -> Result<()> {
    let scope = scope(&membership()?);
    if scope.is_none() && Path::new("/run/systemd/system").exists() {
        let error = cmd!("systemd-run", format!("--unit={NAME}-{}", process::id()))
            .words("--scope --collect --quiet --property=Delegate=yes --")
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1))
            .exec();
        return Err(error).context("ask systemd for a cgroup");
    }
    if !unified() {
        return Ok(());
    }
    if let Some(scope) = &scope {
        // Only a cgroup with no processes of its own can share out controllers.
        shell::write(scope.join("harness/cgroup.procs"), process::id().to_string())?;
        share_out_controllers(scope)?;
    }
    let file = scope.unwrap_or(MOUNT.into()).join("cgroup.subtree_control");
    let enabled = shell::read(&file)?;
    let mut missing = CONTROLLERS.to_vec();
    missing.retain(|needed| enabled.split_whitespace().all(|controller| controller != *needed));
    ensure!(
        missing.is_empty(),
        "a kubelet needs cgroup controllers that {} does not enable: {}",
        file.display(),
        missing.join(", ")
    );
    Ok(())
}

fn membership() -> Result<String> {
    shell::read("/proc/self/cgroup")
}

/// Each hierarchy's name, which is empty for v2, with the process's cgroup in it.
fn hierarchies(membership: &str) -> impl Iterator<Item = (&str, &str)> {
    let fields = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    fields.map(|(controllers, path)| (controllers.trim_start_matches("name="), path))
}

/// The scope from [`claim`], if the process is in one. The path holds in v2.
fn scope(membership: &str) -> Option<PathBuf> {
    let mut cgroups = hierarchies(membership).flat_map(|(_, path)| Path::new(path).ancestors());
    let scope = cgroups.find(|cgroup| shell::file_name(cgroup).starts_with(&format!("{NAME}-")))?;
    Some(format!("{MOUNT}{}", scope.display()).into())
}

fn roots() -> Result<Vec<PathBuf>> {
    Ok(roots_of(&membership()?, unified()))
}

/// Our cgroup in each hierarchy. In v1 it is under the caller's own, whose limits then hold. In v2
/// a cgroup with processes cannot share out controllers, so ours is in the scope, or else at the top.
fn roots_of(membership: &str, is_unified: bool) -> Vec<PathBuf> {
    if is_unified {
        return vec![scope(membership).unwrap_or(MOUNT.into()).join(NAME)];
    }
    let v1 = hierarchies(membership).filter(|(hierarchy, _)| !hierarchy.is_empty());
    v1.map(|(hierarchy, path)| Path::new(&format!("{MOUNT}/{hierarchy}{path}")).join(NAME))
        .collect()
}

pub(super) fn join(node: &str, pid: u32) -> Result<()> {
    for root in roots()? {
        create(&root)?;
        if unified() {
            share_out_controllers(&root)?;
        }
        create(&root.join(node))?;
        shell::write(root.join(node).join("cgroup.procs"), pid.to_string())?;
    }
    Ok(())
}

fn share_out_controllers(cgroup: &Path) -> Result<()> {
    for controller in shell::read(cgroup.join("cgroup.controllers"))?.split_whitespace() {
        shell::write(cgroup.join("cgroup.subtree_control"), format!("+{controller}"))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_go_in_our_scope_and_in_no_other_unit() {
        let ours = "system.slice/pod-checkpointer-e2e-7.scope";
        for (membership, is_unified, parent) in [
            (format!("0::/{ours}"), true, ours.to_owned()),
            (format!("0::/{ours}/harness"), true, ours.to_owned()),
            ("0::/user.slice/session-1.scope".to_owned(), true, String::new()),
            (format!("2:cpu,cpuacct:/{ours}\n0::/{ours}"), false, format!("cpu,cpuacct/{ours}")),
            ("1:name=systemd:/\n0::/".to_owned(), false, "systemd".to_owned()),
        ] {
            let expected = Path::new(MOUNT).join(parent).join(NAME);
            assert_eq!(roots_of(&membership, is_unified), [expected], "{membership}");
        }
    }
}
