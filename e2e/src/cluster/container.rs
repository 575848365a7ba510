//! What really runs on a node, read from its processes and never from the API or the checkpointer.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::Node;
use crate::{shell, wait};

const BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// A pod from the API.
    Parent,
    /// A static pod of the checkpointer's.
    Checkpoint,
    /// Anyone else's static pod.
    Static,
}

/// A container whose process is alive.
#[derive(Clone)]
pub(crate) struct Container {
    pub(crate) id: String,
    /// The container's name in its pod, which a parent and its checkpoint share.
    pub(crate) name: String,
    pub(crate) pod: String,
    pub(crate) role: Role,
    /// Only a checkpoint has one.
    pub(crate) revision: Option<String>,
    pub(crate) image: String,
    pub(crate) command: Vec<String>,
    /// Its folder in the node's `/proc`.
    pub(crate) process: PathBuf,
}

impl Container {
    /// Reads a file as the container sees it. Absolute links are not followed rightly.
    pub(crate) fn read(&self, path: &str) -> Result<String> {
        shell::read(self.process.join(format!("root{path}")))
    }

    /// The folders of its first process and of that one's children.
    pub(crate) fn processes(&self) -> Vec<PathBuf> {
        let pid = shell::file_name(&self.process);
        let children = shell::read(self.process.join(format!("task/{pid}/children")));
        let pids = children.iter().flat_map(|pids| pids.split_whitespace());
        [pid.as_str()].into_iter().chain(pids).map(|pid| self.process.with_file_name(pid)).collect()
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.command.iter().any(|word| word == flag)
    }

    fn load(node: &Node, bundle: &Path) -> Option<Self> {
        #[derive(Deserialize)]
        struct Config {
            annotations: BTreeMap<String, String>,
            process: Process,
        }
        #[derive(Deserialize)]
        struct Process {
            args: Vec<String>,
        }

        let pid = shell::read(bundle.join("init.pid")).ok()?;
        let process = node.path(&format!("/proc/{pid}"));
        // A dead process has no command line, and one that has yet to start has runc's.
        let started = shell::read(process.join("cmdline")).ok()?;
        if started.is_empty() || started.ends_with("\0init\0") {
            return None;
        }
        let config = shell::read(bundle.join("config.json")).ok()?;
        let Config { mut annotations, process: Process { args } } =
            serde_json::from_str(&config).ok()?;
        let revision = annotations.remove("pod-checkpointer/revision");
        Some(Self {
            id: shell::file_name(bundle),
            name: annotations.remove("io.kubernetes.cri.container-name")?,
            pod: annotations.remove("io.kubernetes.cri.sandbox-name")?,
            role: match annotations.get("kubernetes.io/config.source")?.as_str() {
                "api" => Role::Parent,
                _ if revision.is_some() => Role::Checkpoint,
                _ => Role::Static,
            },
            revision,
            image: annotations.remove("io.kubernetes.cri.image-name")?,
            command: args,
            process,
        })
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} {}/{} ({:.12}, {})", self.role, self.pod, self.name, self.id, self.image)
    }
}

impl Node {
    pub(crate) fn containers(&self) -> Vec<Container> {
        let bundles = shell::entries(self.path(BUNDLES));
        bundles.iter().filter_map(|bundle| Container::load(self, bundle)).collect()
    }

    /// Every running copy of the container with this name.
    pub(crate) fn copies(&self, name: &str) -> Vec<Container> {
        self.containers().into_iter().filter(|container| container.name == name).collect()
    }

    /// The copy with this role, whatever else runs.
    pub(crate) fn running(&self, name: &str, role: Role) -> Result<Container> {
        let copies = self.copies(name);
        match copies.iter().find(|copy| copy.role == role) {
            Some(copy) => Ok(copy.clone()),
            None => bail!("on {}, the copies of {name} are {copies:?}", self.name),
        }
    }

    /// The copy with this role, which must be the only one.
    pub(crate) fn only(&self, name: &str, role: Role) -> Result<Container> {
        match self.copies(name).as_slice() {
            [copy] if copy.role == role => Ok(copy.clone()),
            copies => bail!("on {}, the copies of {name} are {copies:?}", self.name),
        }
    }

    /// Waits until [`Node::only`] holds.
    pub(crate) fn wait_for(&self, name: &str, role: Role) -> Result<Container> {
        wait::until(&format!("{name} runs only as {role:?}"), || self.only(name, role))
    }

    pub(crate) fn wait_for_none(&self, name: &str) -> Result<()> {
        wait::until(&format!("no copy of {name} runs"), || {
            let copies = self.copies(name);
            ensure!(copies.is_empty(), "{copies:?}");
            Ok(())
        })
    }

    /// Makes a container hang: it keeps its ports, and answers nothing.
    pub(crate) fn freeze(&self, container: &Container) -> Result<()> {
        wait::note(format!("{container:?} hangs"));
        self.signal("STOP", &container.processes())
    }

    pub(crate) fn thaw(&self, container: &Container) -> Result<()> {
        wait::note(format!("{container:?} thaws"));
        self.signal("CONT", &container.processes())
    }

    /// Sends SIGTERM to every container. Some may end before it comes.
    pub(super) fn terminate_all(&self) {
        let processes: Vec<_> = self.containers().iter().flat_map(Container::processes).collect();
        let _ = self.signal("TERM", &processes);
    }

    fn signal(&self, signal: &str, processes: &[PathBuf]) -> Result<()> {
        let pids: Vec<_> = processes.iter().map(|process| shell::file_name(process)).collect();
        self.sh(&format!("kill -{signal} {}", pids.join(" "))).map(drop)
    }

    /// Ends a Go program with the exit code of a panic.
    pub(crate) fn crash(&self, container: &Container) -> Result<()> {
        wait::note(format!("{container:?} crashes"));
        self.signal("ABRT", &container.processes())
    }

    /// Ends a container at once, with the exit code of one that was told to stop.
    pub(crate) fn kill(&self, container: &Container) -> Result<()> {
        wait::note(format!("{container:?} is killed"));
        self.signal("KILL", std::slice::from_ref(&container.process))
    }
}
