//! This node's status, from its disk, its runtime and its daemon. It needs no API.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::commands::crash_log;
use crate::daemon::{Inquiries, LockFiles};
use crate::model::Reason;
use crate::observe;
use crate::observe::cri::{ImageCache, Runtime};
use crate::observe::{credentials, cri};
use crate::plan::{Daemon, Facts};
use crate::report::NodeStatus;
use crate::store::{Layout, Store};

pub(crate) async fn look(
    layout: &Layout,
    lock_file: &Path,
    client: &cri::Client,
    kubelet: Option<&Path>,
) -> Result<NodeStatus> {
    if let Err(error) = std::fs::read_dir(&layout.store)
        && error.kind() != std::io::ErrorKind::NotFound
    {
        let store = layout.store.display();
        return Err(error).context(format!("cannot read the store {store}, which is root's alone"));
    }
    if let Some(path) = kubelet {
        std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    // First, so that the store is read after the pass that answers.
    let progress = Inquiries::ask(lock_file).await;
    let daemon = match &progress {
        Some(progress) => Daemon::Answers(progress),
        None if LockFiles::is_led(lock_file)? => Daemon::Silent,
        None => Daemon::Absent,
    };
    let mut store = Store::open(layout.clone())?;
    let damage = store.take_damage();
    let records = store.records();

    let is_known = |uid: &str| records.values().any(|record| record.parents.contains_key(uid));
    let mut runtime = Runtime::new(client.clone());
    let running = runtime.pods(is_known).await.map_err(|e| format!("{e:#}"));
    let mut images = ImageCache::default();
    if running.is_ok() {
        let wanted = store.on_disk().images().map(|image| (image, false)).collect();
        images.refresh(client, wanted, Duration::ZERO).await;
    }

    let disk_fault = observe::disk::fault(layout);
    let facts = Facts {
        records,
        disk: store.on_disk(),
        runtime: running.as_deref().map_err(String::as_str),
        images: &images.images,
        holds: &runtime.holds,
        credentials: &credentials::read(store.layout(), records, kubelet),
        disk_fault: disk_fault.as_ref(),
        daemon,
        now: observe::now(),
    };
    let mut status = NodeStatus::of(&store.header().node_name, &facts);
    status
        .warnings
        .extend(damage.into_iter().map(|damage| Reason::StoreDamaged.because(damage).about_node()));
    for crash in status.workloads.iter_mut().filter_map(|workload| workload.crash.as_mut()) {
        crash_log::add(crash, running.as_deref().unwrap_or_default(), client).await;
    }
    Ok(status)
}
