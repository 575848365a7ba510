//! A cluster is made once, and kept with the power off. Each use boots a copy.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::node::OWN;
use super::{Cluster, Etcd, Node, Start, WITH_LEASES, checkpointer, power};
use crate::image::{self, Image};
use crate::install::CACHE;
use crate::shell::{self, Run};
use crate::wait;

/// Each takes about 0.5 GiB a master.
const KEPT: usize = 12;

impl Cluster {
    /// Brings the cluster to its [`Start`].
    pub(super) fn prepare(&self) -> Result<()> {
        let start = self.spec.start;
        if start != Start::Static && self.find(start)?.is_none() {
            self.restore_static()?;
            if start == Start::SelfHosted {
                self.make_room_for_daemon_sets()?;
            }
            self.boot()?;
            self.import_checkpointer()?;
            self.install_checkpointer()?;
            match start {
                Start::SelfHosted => self.self_host()?,
                Start::Pivoted => self.pivot()?,
                Start::Static | Start::Installed => {}
            }
            self.wait_until_settled()?;
            self.save(start)?;
        }
        match self.find(start)? {
            Some(snapshot) if start != Start::Static => {
                self.restore(&snapshot)?;
                self.boot()?;
                self.wait_until_settled()
            }
            _ => {
                self.restore_static()?;
                self.boot()?;
                self.import_checkpointer()
            }
        }
    }

    fn restore_static(&self) -> Result<()> {
        if self.find(Start::Static)?.is_none() {
            wait::note("kubeadm makes a cluster, which later runs will copy");
            self.create()?;
            self.save(Start::Static)?;
        }
        self.restore(&self.snapshot(Start::Static)?)
    }

    fn import_checkpointer(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| self.import_checkpointer_on(node))
    }

    pub(super) fn import_checkpointer_on(&self, node: &Node) -> Result<()> {
        node.import_archive(&self.checkpointer_archive()?)
    }

    pub(crate) fn checkpointer_archive(&self) -> Result<PathBuf> {
        match &self.sandbox.options.image {
            Some(archive) => Ok(archive.clone()),
            None => {
                Image::checkpointer(image::CHECKPOINTER, self.binary()).archive(&self.scratch())
            }
        }
    }

    /// Named after all that went into it. The extension stands for the checkpointer.
    fn snapshot(&self, start: Start) -> Result<PathBuf> {
        let mut recipe =
            [include_str!("kubeadm.rs"), include_str!("../image.rs"), power::INIT].concat();
        recipe += &cmd!("containerd", "--version").run()?;
        let mut product = String::from("none");
        if start != Start::Static {
            let flags = format!("{:?} {:?}", checkpointer::BRISK_FLAGS, self.handover_timeout());
            recipe.extend([include_str!("self_host.rs"), &flags]);
            let options = &self.sandbox.options;
            let content = shell::sha256_of(options.image.as_ref().unwrap_or(&options.binary))?;
            product = shell::sha256(content + checkpointer::MANIFEST);
        }
        let (version, spec, recipe) = (self.kubernetes_version(), self.spec, shell::sha256(recipe));
        let name = format!(
            "{start:?}-{}-{:?}-{:?}-{version}-{recipe:.12}.{product:.12}",
            spec.masters, spec.etcd, spec.pace
        );
        Ok(Path::new(CACHE).join("snapshots").join(name))
    }

    fn find(&self, start: Start) -> Result<Option<PathBuf>> {
        let wanted = self.snapshot(start)?;
        let near =
            |other: &PathBuf| self.sandbox.options.quick && other.file_stem() == wanted.file_stem();
        Ok(if wanted.exists() { Some(wanted) } else { latest_first().into_iter().find(near) })
    }

    /// Shuts the cluster down, and moves all that it is into a snapshot.
    fn save(&self, start: Start) -> Result<()> {
        self.resign_leaders()?;
        self.shut_down()?;

        let partial = Path::new(CACHE).join("partial-snapshot");
        cmd!("rm", "-rf", partial).run()?;
        fs::create_dir_all(partial.join("memory"))?;
        if self.spec.etcd == Etcd::External {
            copy(&self.etcd_data(), &partial.join("memory"))?;
            fs::remove_dir_all(self.etcd_data())?;
        }
        for node in &self.nodes {
            node.unmount_disk()?;
            copy(&self.scratch().join(&node.name), &partial.join("memory"))?;
            fs::remove_dir_all(self.scratch().join(&node.name))?;
        }
        copy(&self.sandbox.disks(), &partial)?;
        latest_first().iter().skip(KEPT - 1).try_for_each(fs::remove_dir_all)?;
        fs::create_dir_all(Path::new(CACHE).join("snapshots"))?;
        Ok(fs::rename(partial, self.snapshot(start)?)?)
    }

    /// Or every copy would begin by waiting for leaders that are gone.
    fn resign_leaders(&self) -> Result<()> {
        for node in &self.nodes {
            let mut leaders = WITH_LEASES.iter().flat_map(|name| node.copies(name));
            leaders.try_for_each(|leader| node.freeze(&leader))?;
        }
        self.kubectl(&format!("delete leases {}", WITH_LEASES.join(" "))).map(drop)
    }

    fn restore(&self, snapshot: &Path) -> Result<()> {
        fs::File::open(snapshot)?.set_modified(SystemTime::now())?;
        copy(&snapshot.join("memory/."), &self.scratch())?;
        copy(&snapshot.join("disks/."), &self.sandbox.disks())?;
        for node in &self.nodes {
            node.mount_disk()?;
            cmd!("install", "-D", self.binary(), node.path(&format!("{OWN}/bin/pod-checkpointer")))
                .run()?;
            if self.sandbox.options.quick {
                self.swap_unpacked_binary(node)?;
            }
        }
        self.write_kubeconfig()
    }

    fn swap_unpacked_binary(&self, node: &Node) -> Result<()> {
        let layers =
            node.path("/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots");
        for layer in shell::entries(layers) {
            let binary = layer.join(format!("fs{}", image::ENTRY_POINT));
            if binary.exists() {
                fs::copy(self.binary(), binary)?;
            }
        }
        Ok(())
    }
}

fn latest_first() -> Vec<PathBuf> {
    let mut snapshots = shell::entries(Path::new(CACHE).join("snapshots"));
    snapshots
        .sort_by_key(|path| std::cmp::Reverse(path.metadata().and_then(|m| m.modified()).ok()));
    snapshots
}

fn copy(source: &Path, folder: &Path) -> Result<()> {
    cmd!("cp", "--archive", "--sparse=always", source, folder).run().map(drop)
}
