//! Installs what is missing: Debian's packages, and Kubernetes into the cache.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run, on_path};

/// Programs, images and snapshots. All of it can be made again.
pub(crate) const CACHE: &str = "/var/cache/pod-checkpointer-e2e";
pub(crate) const CONTROL_PLANE: [&str; 3] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const NODE_PROGRAMS: [&str; 3] = ["kubelet", "kubeadm", "kubectl"];

/// Each package, after a program that shows it to be there.
const PACKAGES: [(&str, &str); 12] = [
    ("/usr/lib/cni/ptp", "containernetworking-plugins"),
    ("busybox", "busybox-static"),
    ("containerd", "containerd"),
    ("curl", "curl"),
    ("etcd", "etcd-server"),
    ("etcdctl", "etcd-client"),
    ("haproxy", "haproxy"),
    ("ip", "iproute2"),
    ("iptables", "iptables"),
    ("mkfs.ext4", "e2fsprogs"),
    ("openssl", "openssl"),
    ("runc", "runc"),
];

pub(crate) fn everything(version: &str) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "a cluster needs root");
    fs::create_dir_all(CACHE)?;
    let lock = shell::append_to(Path::new(CACHE).join("install.lock"))?;
    lock.lock()?;
    packages()?;
    kubernetes(version).with_context(|| format!("install Kubernetes {version}"))
}

/// The folder that holds this version's programs.
pub(crate) fn programs(version: &str) -> PathBuf {
    Path::new(CACHE).join(format!("kubernetes-{version}/bin"))
}

fn packages() -> Result<()> {
    let missing = PACKAGES.iter().filter(|(program, _)| on_path(program).is_none());
    let missing: Vec<_> = missing.map(|(_, package)| *package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    println!("installing {}", missing.join(", "));
    cmd!("apt-get", "update").run()?;
    cmd!("apt-get", "install", "--yes", "--no-install-recommends")
        .args(missing)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .run()?;
    Ok(())
}

fn kubernetes(version: &str) -> Result<()> {
    let names = || NODE_PROGRAMS.into_iter().chain(CONTROL_PLANE);
    let bin = programs(version);
    if names().all(|name| bin.join(name).exists()) {
        return Ok(());
    }
    let prefix = bin.parent().context("no folder above the programs")?;
    cmd!("rm", "-rf", prefix).run()?;

    let found: Option<Vec<_>> = names().map(on_path).collect();
    if let Some(found) = found.filter(|_| version_on_path().as_deref() == Some(version)) {
        fs::create_dir_all(&bin)?;
        return found
            .iter()
            .try_for_each(|file| Ok(symlink(file, bin.join(shell::file_name(file)))?));
    }
    if on_path("micromamba").is_some() {
        println!("installing Kubernetes {version} from conda-forge");
        cmd!("micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix", prefix)
            .words(&format!("kubernetes-server={version} kubernetes-client={version}"))
            .run()?;
        return Ok(());
    }
    println!("installing Kubernetes {version} from the official release");
    fs::create_dir_all(&bin)?;
    names().try_for_each(|name| download(version, name, &bin))
}

fn version_on_path() -> Option<String> {
    let banner = cmd!("kubelet", "--version").run().ok()?;
    Some(banner.trim().strip_prefix("Kubernetes v")?.to_owned())
}

fn download(version: &str, name: &str, bin: &Path) -> Result<()> {
    let url = format!("https://dl.k8s.io/release/v{version}/bin/linux/{}/{name}", architecture());
    let partial = bin.join(".partial");
    cmd!("curl", "-fsSL", "--output", partial, url).run()?;
    let published = cmd!("curl", "-fsSL", format!("{url}.sha256")).run()?;
    ensure!(shell::sha256_of(&partial)? == published.trim(), "{url} does not match its checksum");
    fs::set_permissions(&partial, fs::Permissions::from_mode(0o755))?;
    Ok(fs::rename(partial, bin.join(name))?)
}

/// This machine's architecture, by Go's name for it.
pub(crate) fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
}
