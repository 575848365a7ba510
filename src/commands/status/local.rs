//! This node's status, from its disk and its runtime. It needs no API and no daemon.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::commands::node::NodeArgs;
use crate::daemon::LockFiles;
use crate::model::{Problem, Reason};
use crate::observe;
use crate::observe::cri::{ImageCache, Runtime};
use crate::observe::{credentials, cri};
use crate::plan::Facts;
use crate::report::NodeStatus;
use crate::store::{self, Layout, Store};

pub(super) async fn look(node: &NodeArgs, kubelet: Option<&Path>) -> Result<NodeStatus> {
    let layout = node.layout();
    if let Err(error) = std::fs::read_dir(&layout.store)
        && error.kind() != std::io::ErrorKind::NotFound
    {
        let store = layout.store.display();
        return Err(error).context(format!("cannot read the store {store}, which is root's alone"));
    }
    if let Some(path) = kubelet {
        std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let has_daemon = LockFiles::is_led(&node.lock_file)?;
    let mut store = Store::open(layout.clone())?;
    let damage = store.take_damage();
    let records = store.records();

    let client = cri::Client::new(node.runtime());
    let is_known = |uid: &str| records.values().any(|record| record.parents.contains_key(uid));
    let mut runtime = Runtime::new(client.clone());
    let running = runtime.pods(is_known).await.map_err(|e| format!("{e:#}"));
    let mut images = ImageCache::default();
    if running.is_ok() {
        let wanted = store.on_disk().images().map(|image| (image, false)).collect();
        images.refresh(&client, wanted, Duration::ZERO).await;
    }

    let write_fault = write_fault(&layout);
    let facts = Facts {
        records,
        disk: store.on_disk(),
        runtime: running.as_deref().map_err(String::as_str),
        images: &images.images,
        holds: &runtime.holds,
        credentials: &credentials::read(store.layout(), records, kubelet),
        write_fault: write_fault.as_ref(),
        has_daemon,
        now: observe::now(),
    };
    let mut status = NodeStatus::of(&store.header().node_name, &facts);
    status
        .warnings
        .extend(damage.into_iter().map(|damage| Reason::StoreDamaged.because(damage).about_node()));
    Ok(status)
}

/// A daemon that cannot write has no way to put that on the disk.
fn write_fault(layout: &Layout) -> Option<Problem> {
    [&layout.store, &layout.manifests].into_iter().find_map(|folder| {
        let disk = rustix::fs::statvfs(folder).ok()?;
        let is_read_only = disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY);
        let is_full = disk.f_blocks > 0 && disk.f_bfree == 0;
        let fault = if is_read_only { "read-only" } else { is_full.then_some("full")? };
        Some(store::fault(&anyhow!("The file system of {} is {fault}", folder.display())))
    })
}
