//! Installs what is missing: Debian's packages, and into the cache Kubernetes, etcd and containerd 2.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::Containerd;
use crate::shell::{self, Run, on_path};

/// Programs, images and snapshots. All of it can be made again.
pub(crate) const CACHE: &str = "/var/cache/pod-checkpointer-e2e";
pub(crate) const CONTROL_PLANE: [&str; 3] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
pub(crate) const KUBE_PROXY: &str = "kube-proxy";
const NODE_PROGRAMS: [&str; 4] = ["kubelet", "kubeadm", "kubectl", KUBE_PROXY];

/// Packages that are unpacked into the cache, after their Debian suite. An etcd before 3.5 does not
/// answer kubeadm's probes.
const ETCD: (&str, &str) = ("trixie", "etcd-server etcd-client");
const CONTAINERD_2: (&str, &str) = ("forky", "containerd");

/// Each package, after a program that shows it to be there.
pub(crate) const PACKAGES: [(&str, &str); 11] = [
    ("/usr/lib/cni/ptp", "containernetworking-plugins"),
    ("/usr/lib/python3/dist-packages/dbusmock/__main__.py", "python3-dbusmock"),
    ("busybox", "busybox-static"),
    ("containerd", "containerd"),
    ("curl", "curl"),
    ("haproxy", "haproxy"),
    ("ip", "iproute2"),
    ("iptables", "iptables"),
    ("mkfs.ext4", "e2fsprogs"),
    ("openssl", "openssl"),
    ("runc", "runc"),
];

pub(crate) fn require_root() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "a cluster needs root");
    Ok(())
}

pub(crate) fn everything(version: &str) -> Result<()> {
    require_root()?;
    let _lock = lock()?;
    packages(&PACKAGES)?;
    [ETCD, CONTAINERD_2].into_iter().try_for_each(unpack)?;
    kubernetes(version).with_context(|| format!("install Kubernetes {version}"))
}

/// Held by whoever installs.
pub(crate) fn lock() -> Result<fs::File> {
    fs::create_dir_all(CACHE)?;
    let lock = shell::append_to(Path::new(CACHE).join("install.lock"))?;
    lock.lock()?;
    Ok(lock)
}

/// The folder that holds this version's programs.
pub(crate) fn programs(version: &str) -> PathBuf {
    Path::new(CACHE).join(format!("kubernetes-{version}/bin"))
}

/// The folders that [`everything`] fills.
pub(crate) fn folders(version: &str) -> [PathBuf; 3] {
    [programs(version), Path::new(CACHE).join(ETCD.0), Path::new(CACHE).join(CONTAINERD_2.0)]
}

/// Where a cluster looks for programs.
pub(crate) fn search_path(containerd: Containerd) -> String {
    let unpacked = [Some(ETCD), (containerd == Containerd::Two).then_some(CONTAINERD_2)];
    let folders =
        unpacked.into_iter().flatten().map(|(suite, _)| format!("{CACHE}/{suite}/usr/bin"));
    folders.chain(std::env::var("PATH")).collect::<Vec<_>>().join(":")
}

/// The one that this machine uses.
pub(crate) fn debian_mirror() -> Result<String> {
    cmd!("apt-get", "update").run()?;
    let mirrors =
        cmd!("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").run()?;
    Ok(mirrors.lines().next().context("apt knows no mirror of Debian")?.to_owned())
}

/// With lists of its own, so that the machine's apt never hears of the suite.
fn unpack((suite, packages): (&str, &str)) -> Result<()> {
    let (done, work) = (Path::new(CACHE).join(suite), Path::new(CACHE).join("partial-packages"));
    if done.exists() {
        return Ok(());
    }
    println!("unpacking {packages} from Debian {suite}");
    let mirror = debian_mirror()?;
    cmd!("rm", "-rf", work).run()?;
    fs::create_dir_all(work.join("lists/partial"))?;
    let key = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg";
    shell::write(work.join("sources.list"), format!("deb [{key}] {mirror} {suite} main\n"))?;
    let apt = |words: &str| {
        let here = work.display();
        cmd!("apt-get", format!("-oDir::Cache={here}"), format!("-oDir::State::lists={here}/lists"))
            .words(&format!("-oDir::Etc::sourcelist={here}/sources.list -oDir::Etc::sourceparts=-"))
            .words(words)
            .current_dir(&work)
            .run()
    };
    apt("update")?;
    apt(&format!("download --target-release {suite} {packages}"))?;
    for file in shell::entries(&work) {
        if file.extension().is_some_and(|extension| extension == "deb") {
            cmd!("dpkg-deb", "--extract", file, work.join("root")).run()?;
        }
    }
    fs::rename(work.join("root"), done)?;
    Ok(fs::remove_dir_all(work)?)
}

pub(crate) fn packages(wanted: &[(&str, &str)]) -> Result<()> {
    let missing = wanted.iter().filter(|(program, _)| on_path(program).is_none());
    let missing: Vec<_> = missing.map(|(_, package)| *package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    println!("installing {}", missing.join(", "));
    let script = include_str!("../install-packages.sh");
    cmd!("bash", "-c", script, "install-packages").args(missing).run().map(drop)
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
