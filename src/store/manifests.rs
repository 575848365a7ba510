//! The kubelet's manifest folder: tells our files from other people's, and adds and removes ours.

use std::io::{self, ErrorKind};
use std::rc::Rc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::atomic::PRIVATE_FILE;
use super::{FoundKind, Store};
use crate::convert::{self, input};
use crate::model::{
    Component, ForeignManifest, OurManifest, ParentName, Placement, Record, RevisionId, Role,
    Shape, Snapshot, WorkloadId, keys, manifest_file_name, node_address, pod,
};

/// A file of the manifest folder, parsed again only when its stamp changes.
pub(super) struct Scanned {
    stamp: String,
    owner: Owner,
}

enum Owner {
    Us(OurManifest),
    Other(ForeignManifest),
}

impl Store {
    pub(super) fn scan_manifests(&mut self) -> Result<()> {
        let folder = self.layout.manifests.clone();
        let mut earlier = std::mem::take(&mut self.scanned);
        for name in self.disk.names(&folder)?.into_iter().filter(|name| !name.starts_with('.')) {
            let path = folder.join(&name);
            let stamp = match self.disk.inspect(&path) {
                Ok(found) if found.kind == FoundKind::File => found.stamp,
                Err(error) if error.kind() != ErrorKind::NotFound => String::new(),
                _ => continue,
            };
            let scanned = earlier.remove(&name).filter(|scanned| scanned.stamp == stamp);
            let scanned = scanned.unwrap_or_else(|| match self.disk.read(&path) {
                Ok(bytes) => Scanned { stamp, owner: self.identify(&name, &bytes) },
                // No stamp equals this one, so it is read again next time.
                Err(_) => Scanned { stamp: "unread".to_owned(), owner: self.identify(&name, b"") },
            });
            self.scanned.insert(name, scanned);
        }
        self.on_disk.manifests.clear();
        self.on_disk.foreign.clear();
        for scanned in self.scanned.values() {
            match &scanned.owner {
                Owner::Us(manifest) => self.on_disk.manifests.push(manifest.clone()),
                Owner::Other(manifest) => self.on_disk.foreign.push(manifest.clone()),
            }
        }
        Ok(())
    }

    fn identify(&self, file: &str, bytes: &[u8]) -> Owner {
        // The name of a stored revision marks a file as ours even when its contents are ruined.
        let mut stored = self.snapshots.iter();
        if let Some(((id, revision), snapshot)) =
            stored.find(|((id, revision), _)| manifest_file_name(id, revision) == file)
        {
            return Owner::Us(OurManifest {
                workload: id.clone(),
                revision: revision.clone(),
                role: snapshot.role,
                shape: Rc::new(Shape::of(&snapshot.pod)),
                intact: serde_json::from_slice(bytes)
                    .is_ok_and(|manifest| self.is_rendering(&manifest, snapshot, revision)),
            });
        }
        let manifest = input::first_document(bytes).unwrap_or_default();
        let annotation = |key| pod::annotation(&manifest, key).unwrap_or_default().to_owned();
        let claimed = annotation(keys::WORKLOAD).parse::<WorkloadId>().ok();
        match claimed.clone().zip(RevisionId::try_from(annotation(keys::REVISION)).ok()) {
            Some((workload, revision)) if manifest_file_name(&workload, &revision) == file => {
                let (role, shape) = (Role::of(&manifest), Rc::new(Shape::of(&manifest)));
                Owner::Us(OurManifest { workload, revision, role, shape, intact: true })
            }
            _ => Owner::Other(ForeignManifest {
                file: file.to_owned(),
                component: Component::of(&manifest),
                is_unreadable: pod::containers(&manifest).next().is_none(),
                cpu_request: convert::requested(&manifest, "cpu"),
                copy_of: claimed,
                export_of: annotation(keys::EXPORT_OF).parse().ok(),
            }),
        }
    }

    /// Whether some activation of the revision gives this manifest.
    fn is_rendering(&self, manifest: &Value, snapshot: &Snapshot, revision: &RevisionId) -> bool {
        let annotation = |key| pod::annotation(manifest, key).unwrap_or_default().to_owned();
        let suffix = pod::name(manifest).rsplit_once(&format!("-{revision}-"));
        let mut record = Record {
            stands_for: ParentName {
                name: annotation(keys::CHECKPOINT_OF),
                uid: annotation(keys::PARENT_UID),
            },
            activation: suffix.and_then(|(_, number)| number.parse().ok()).unwrap_or_default(),
            address: annotation(keys::NODE_ADDRESS).parse().ok(),
            ..Record::default()
        };
        [(false, false), (false, true), (true, false)].into_iter().any(|kind| {
            (record.own, record.requests_cpu) = kind;
            *manifest == self.render(snapshot, revision, &record)
        })
    }

    fn render(&self, snapshot: &Snapshot, revision: &RevisionId, record: &Record) -> Value {
        let mut manifest = snapshot.manifest(&Placement {
            node_name: &self.header.node_name,
            static_copy: record.own,
            ..self.layout.placement(&snapshot.workload, revision, &record.stands_for)
        });
        if record.activation > 0 {
            manifest["metadata"]["name"] =
                format!("{}-{}", pod::name(&manifest), record.activation).into();
        }
        if record.requests_cpu {
            snapshot.role.request_cpu_share(&mut manifest);
        }
        if let Some(address) = record.address {
            node_address::freeze(&mut manifest, address);
        }
        manifest
    }

    pub(super) fn is_active(&self, id: &WorkloadId, revision: &RevisionId) -> bool {
        self.on_disk.manifests.iter().any(|m| m.workload == *id && m.revision == *revision)
    }

    /// Verifies a revision, then puts its manifest in the kubelet's folder.
    pub(crate) fn activate(
        &mut self,
        id: &WorkloadId,
        revision: &RevisionId,
        record: &Record,
    ) -> Result<()> {
        self.verify(id, revision).inspect_err(|error| self.damage.push(format!("{error:#}")))?;
        let snapshot = self.snapshot(id, revision).context("the revision is not stored")?.clone();
        let manifest = self.render(&snapshot, revision, record);
        let bytes = serde_json::to_vec_pretty(&manifest)?;
        let has_live_files = self.has_live_files(&snapshot);
        match self.with_reserve(|store| store.complete_live_files(&snapshot, &record.stands_for)) {
            // An earlier parent's name in a file is no reason to stay down.
            Err(error) if has_live_files => tracing::warn!("{error:#}"),
            completed => completed?,
        }
        let path = self.layout.manifest(id, revision);
        let written = self.with_reserve(|store| store.disk.put(&path, &bytes, PRIVATE_FILE));
        written.and(self.scan_manifests())
    }

    /// On a full disk, gives up the reserve and tries again.
    fn with_reserve(&mut self, write: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        write(self).or_else(|error| {
            let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
            let (disk, reserve) = (&self.disk, self.layout.reserve());
            let is_full = matches!(cause, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded));
            // Syncing is what frees the blocks.
            let freed =
                is_full && disk.remove(&reserve).and_then(|()| disk.sync_parent(&reserve)).is_ok();
            if freed { write(self) } else { Err(error) }
        })
    }

    /// Goes before any removal of data, or a power cut could bring back a manifest that names it.
    pub(super) fn settle_withdrawals(&self) -> Result<()> {
        let folder = &self.layout.manifests;
        match self.disk.sync(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            synced => synced.with_context(|| format!("cannot write {}", folder.display())),
        }
    }

    pub(crate) fn withdraw(&mut self, id: &WorkloadId, revision: &RevisionId) -> Result<()> {
        let path = self.layout.manifest(id, revision);
        let removed = match self.disk.remove(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.disk.sync_parent(&path),
        };
        let removed = removed.with_context(|| format!("cannot remove {}", path.display()));
        removed.and(self.scan_manifests())
    }
}
