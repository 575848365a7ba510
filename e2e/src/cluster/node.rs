//! One master: its files, commands, services and images.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::power::Machine;
use super::{MANIFESTS, api, network};
use crate::image::Image;
use crate::sandbox::Sandbox;
use crate::shell::{self, Run};
use crate::{install, wait};

/// The harness's own files on a node.
pub(super) const OWN: &str = "/var/lib/e2e";

pub(crate) struct Node {
    /// `n1`, `n2` or `n3`.
    pub(crate) name: String,
    pub(super) number: u8,
    pub(super) sandbox: Sandbox,
    pub(super) machine: Mutex<Option<Machine>>,
    moved: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Kubelet,
    Containerd,
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::Kubelet => "kubelet",
            Self::Containerd => "containerd",
        }
    }
}

pub(super) fn search_path() -> String {
    format!("{OWN}/bin:{OWN}/kubernetes:{}", std::env::var("PATH").unwrap_or_default())
}

impl Node {
    pub(super) fn new(number: u8, sandbox: &Sandbox) -> Self {
        let (name, sandbox) = (format!("n{number}"), sandbox.clone());
        Self { name, number, sandbox, machine: Mutex::default(), moved: AtomicBool::new(false) }
    }

    pub(crate) fn address(&self) -> String {
        let [usual, spare] = network::addresses(self.number);
        if self.moved.load(Ordering::Relaxed) { spare } else { usual }
    }

    /// One that nothing has, and that the apiserver's certificate covers.
    pub(crate) fn spare_address(&self) -> String {
        let [_, spare] = network::addresses(self.number);
        spare
    }

    /// Gives the node another address at its next boot, which its certificate already covers. It is
    /// replaced in the files that kubeadm wrote, as an operator would do.
    pub(crate) fn move_to_spare_address(&self) -> Result<()> {
        ensure!(!self.is_on(), "{} must be off to move", self.name);
        let old = self.address();
        self.moved.store(true, Ordering::Relaxed);
        let folders = ["/etc/kubernetes", MANIFESTS];
        for file in folders.into_iter().flat_map(|folder| shell::entries(self.path(folder))) {
            if file.extension().is_some_and(|extension| extension == "conf" || extension == "yaml")
            {
                shell::write(&file, shell::read(&file)?.replace(&old, &self.address()))?;
            }
        }
        self.sync()
    }

    /// Whether this node's own apiserver is ready.
    pub(crate) fn api_ready(&self) -> Result<()> {
        api::ready(&self.address())
    }

    /// Whether kube-proxy takes this node's requests for the `kubernetes` Service to an apiserver.
    pub(crate) fn service_answers(&self) -> Result<()> {
        let url = format!("https://{}/readyz", network::API_SERVICE);
        self.command("curl")
            .words("--fail --silent --insecure --max-time 1")
            .arg(url)
            .run()
            .map(drop)
    }

    /// A program to run on the node. `pod-checkpointer`, kubeadm, kubectl and ctr are there.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = cmd!("nsenter", "--all", "--target", self.init().to_string(), program);
        command.env("PATH", search_path()).env("HOME", OWN).env("CONTAINERD_NAMESPACE", "k8s.io");
        command
    }

    /// Runs a script on the node, and gives its output. Any failing command is an error.
    pub(crate) fn sh(&self, script: &str) -> Result<String> {
        self.command("bash").args(["-euo", "pipefail", "-c", script]).run()
    }

    /// Where the scenario finds a path of the node. `/etc/kubernetes`, `/var/lib` and `/var/log`
    /// are there with the power off too.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        if let Ok(log) = Path::new(path).strip_prefix("/var/log") {
            self.sandbox.logs.join(&self.name).join(log)
        } else if path.starts_with("/etc/kubernetes") || path.starts_with("/var/lib") {
            self.sandbox.memory().join(format!("{}{path}", self.name))
        } else {
            format!("/proc/{}/root{path}", self.init()).into()
        }
    }

    pub(crate) fn read(&self, path: &str) -> Result<String> {
        shell::read(self.path(path))
    }

    /// Replaces a file in one step, and syncs it.
    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let file = self.path(path);
        let partial = file.with_file_name(".e2e-partial");
        shell::write(&partial, content)?;
        fs::File::open(&partial)?.sync_all()?;
        fs::rename(partial, &file)?;
        sync_folder_of(&file)
    }

    pub(crate) fn remove(&self, path: &str) -> Result<()> {
        fs::remove_file(self.path(path)).with_context(|| format!("remove {path}"))?;
        sync_folder_of(&self.path(path))
    }

    /// The names of the files that the kubelet reads as static pods.
    pub(crate) fn manifests(&self) -> Vec<String> {
        let names = shell::entries(self.path(MANIFESTS)).into_iter().map(|f| shell::file_name(&f));
        names.filter(|name| !name.starts_with('.')).collect()
    }

    /// Whether the kubelet's folder holds what kubeadm put there, and nothing else.
    pub(crate) fn has_only_kubeadms_manifests(&self) -> Result<()> {
        let expected = ["etcd"].iter().chain(&install::CONTROL_PLANE);
        let manifests = self.manifests();
        ensure!(expected.map(|name| format!("{name}.yaml")).eq(manifests.clone()), "{manifests:?}");
        Ok(())
    }

    /// Waits until no manifest has been added, removed or written for this long.
    pub(crate) fn wait_until_manifests_rest(&self, period: Duration) -> Result<()> {
        wait::until("manifests have stopped changing", || {
            let folder = self.path(MANIFESTS);
            // The folder's own time shows a file that came and went.
            for file in shell::entries(&folder).into_iter().chain([folder]) {
                let age = file.metadata()?.modified()?.elapsed()?;
                ensure!(age >= period, "{} changed {age:.1?} ago", shell::file_name(&file));
            }
            Ok(())
        })
    }

    /// Stops a service, over reboots too, until [`Node::start`]. Containers keep running.
    pub(crate) fn stop(&self, service: Service) -> Result<()> {
        let name = service.name();
        self.write(&format!("{OWN}/{name}.stopped"), "")?;
        wait::until(&format!("{name} is stopped on {}", self.name), || {
            let Ok(pid) = self.read(&format!("/run/{name}.pid")) else { return Ok(()) };
            self.sh(&format!("kill {pid}"))?;
            anyhow::bail!("it still runs")
        })
    }

    /// Lets a stopped service run again: at the next boot, if the power is off.
    pub(crate) fn enable(&self, service: Service) -> Result<()> {
        self.remove(&format!("{OWN}/{}.stopped", service.name()))
    }

    pub(crate) fn start(&self, service: Service) -> Result<()> {
        let name = service.name();
        self.enable(service)?;
        wait::until(&format!("{name} runs on {}", self.name), || match service {
            Service::Kubelet => self.read("/run/kubelet.pid"),
            Service::Containerd => self.sh("test -S /run/containerd/containerd.sock; ctr version"),
        })
        .map(drop)
    }

    pub(crate) fn restart(&self, service: Service) -> Result<()> {
        self.stop(service)?;
        self.start(service)
    }

    /// Moves the kubelet, kubeadm and kubectl to another version, and imports its images,
    /// `localhost/<component>:v<version>`. Nothing that runs is changed.
    pub(crate) fn install(&self, version: &str) -> Result<()> {
        Image::kubernetes(version)?.iter().try_for_each(|image| self.import(image))?;
        self.link_kubernetes(version)
    }

    pub(super) fn link_kubernetes(&self, version: &str) -> Result<()> {
        let link = self.path(&format!("{OWN}/kubernetes"));
        cmd!("ln", "-sfn", install::programs(version), link).run().map(drop)
    }

    pub(crate) fn import(&self, image: &Image) -> Result<()> {
        self.import_archive(&image.archive(&self.sandbox.memory())?)
    }

    pub(crate) fn import_archive(&self, archive: &Path) -> Result<()> {
        let inside = format!("{OWN}/image.tar");
        fs::copy(archive, self.path(&inside))?;
        wait::quietly("containerd listens", || self.sh("test -S /run/containerd/containerd.sock"))?;
        self.sh(&format!("ctr images import {inside}; rm {inside}")).map(drop)
    }

    /// The kubelet can be made to delete files in its working folder, which on a real node is `/`.
    pub(crate) fn has_its_root(&self) -> Result<()> {
        let is_whole = self.path(&format!("{OWN}/root/bin")).exists();
        ensure!(is_whole, "the kubelet of {} would have deleted /bin", self.name);
        Ok(())
    }

    pub(crate) fn has_image(&self, name: &str) -> Result<bool> {
        Ok(self.sh("ctr --connect-timeout 1s images list --quiet")?.lines().any(|row| row == name))
    }

    /// Removes an image by all its names, as the kubelet's garbage collection does.
    pub(crate) fn remove_image(&self, name: &str) -> Result<()> {
        let listing = self.sh("ctr --connect-timeout 1s images list")?;
        let rows = listing.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        let rows: Vec<_> = rows.filter_map(|row| Some((*row.first()?, *row.get(2)?))).collect();
        let (_, digest) = rows.iter().find(|row| row.0 == name).context("no such image")?;
        let names = rows.iter().filter(|row| row.1 == *digest).map(|row| row.0);
        self.command("ctr").words("images remove --sync").args(names).run().map(drop)
    }
}

fn sync_folder_of(file: &Path) -> Result<()> {
    Ok(fs::File::open(file.parent().context("no folder")?)?.sync_all()?)
}
