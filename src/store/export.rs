//! A revision as a plain static pod, with files of its own outside the store.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::atomic::{PRIVATE_FILE, PRIVATE_FOLDER};
use super::{Layout, Store};
use crate::model::{
    Access, Draft, LiveContent, LiveFile, Mount, ParentName, Placement, RevisionId, Snapshot,
    WorkloadId, keys,
};

const LAUNCHER: &str = "launcher";

pub(crate) struct Export {
    /// Named after the workload. It holds no Secret, and names nothing in the store.
    pub(crate) pod: Value,
    /// The same as YAML, in the folder. The kubelet runs it once it is copied to its own.
    pub(crate) manifest: PathBuf,
}

impl Store {
    /// Creates `folder`, for root alone and whole or not at all. It must be absolute, and absent
    /// or empty. Nothing renews the tokens in it.
    pub(crate) fn export(
        &self,
        id: &WorkloadId,
        revision: &RevisionId,
        folder: &Path,
    ) -> Result<Export> {
        self.check_outside(folder)?;
        ensure!(
            self.disk.names(folder)?.is_empty(),
            "{} is not empty: choose another folder",
            folder.display()
        );

        let Draft { snapshot, contents } = self.read_draft(id, revision)?;
        let parent = self.records.get(id).map(|r| r.stands_for.clone()).unwrap_or_default();
        let pod = self.plain_pod(&snapshot, revision, &parent, folder);
        let yaml = serde_saphyr::to_string(&pod)?;
        let manifest = format!("{}.yaml", id.name.get(..240).unwrap_or(&id.name));
        let needs_launcher = snapshot.mounts.values().any(|mount| *mount == Mount::Launcher);
        let launcher = needs_launcher.then(|| self.disk.read(&self.layout.binary())).transpose();
        let launcher = launcher.context("cannot read the store's copy of the binary")?;

        let disk = &*self.disk;
        disk.build(folder, |folder| {
            let file = |path: PathBuf, bytes: &[u8], access| {
                disk.create_file(&path, bytes, access)?;
                disk.sync(&path).and_then(|()| disk.sync_parent(&path))
            };
            disk.create_folder(folder, PRIVATE_FOLDER)?;
            disk.write_entries(&folder.join(Layout::FILES), &snapshot, &contents)?;
            let live = folder.join(Layout::LIVE);
            disk.create_folder(&live, PRIVATE_FOLDER)?;
            for (name, LiveFile { access, content }) in &snapshot.live {
                let bytes = match content {
                    LiveContent::ParentName => parent.name.clone().into_bytes(),
                    LiveContent::ParentUid => parent.uid.clone().into_bytes(),
                    LiveContent::Token(_) => self.read_live(id, name).unwrap_or_default(),
                };
                disk.create_folder(&live.join(name), Access::mode(0o755))?;
                file(live.join(name).join(LiveFile::NAME), &bytes, *access)?;
            }
            disk.sync(&live)?;
            if let Some(launcher) = &launcher {
                file(folder.join(LAUNCHER), launcher, Access::mode(0o755))?;
            }
            file(folder.join(&manifest), yaml.as_bytes(), PRIVATE_FILE)
        })?;
        Ok(Export { pod, manifest: folder.join(manifest) })
    }

    fn plain_pod(
        &self,
        snapshot: &Snapshot,
        revision: &RevisionId,
        parent: &ParentName,
        folder: &Path,
    ) -> Value {
        let mut pod = snapshot.manifest(&Placement {
            revision,
            parent,
            node_name: &self.header.node_name,
            files: folder.join(Layout::FILES),
            live: folder.join(Layout::LIVE),
            launcher: folder.join(LAUNCHER),
            static_copy: false,
        });
        let metadata = &mut pod["metadata"];
        let name = metadata["name"].as_str().and_then(|name| name.rsplit_once('-'));
        metadata["name"] = name.map(|(workload, _revision)| workload).into();
        if let Some(annotations) = metadata["annotations"].as_object_mut() {
            for key in [keys::CHECKPOINT_OF, keys::PARENT_UID, keys::WORKLOAD, keys::REVISION] {
                annotations.remove(key);
            }
            annotations.insert(keys::EXPORT_OF.into(), snapshot.workload.to_string().into());
        }
        pod
    }
}
