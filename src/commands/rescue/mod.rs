//! What the commands that work with no API have in common.

mod contents;
mod erase;
mod local_node;

use anyhow::{Context, Result, bail};

pub(crate) use self::contents::describe_backup;
pub(crate) use self::erase::{check_has_no_parent, forget, forget_component, purge, standing_in};
pub(crate) use self::local_node::{LocalNode, NodeView};
use crate::model::{Origin, Record, RevisionId, RuntimePod, WorkloadId};
use crate::store::{Layout, Store};

/// Opens a store that must exist already: a command never creates one.
pub(crate) fn open(layout: Layout) -> Result<Store> {
    let store = Store::open(layout)?;
    if !store.exists() {
        let path = store.layout().store.display();
        match std::fs::read_dir(&store.layout().store) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                bail!("cannot read {path}: run this as root")
            }
            _ => bail!("there is no store in {path}: check --checkpoint-path"),
        }
    }
    Ok(store)
}

/// Finds a workload by `NAME`, `NAMESPACE/NAME`, `KIND/NAME` or `NAMESPACE/KIND/NAME`.
pub(crate) fn find(store: &Store, wanted: &str) -> Result<(WorkloadId, Record)> {
    let id = find_among(store.records().keys(), wanted, "this node has")?;
    Ok((id.clone(), store.records().get(id).cloned().unwrap_or_default()))
}

pub(crate) fn find_among<'a>(
    all: impl Iterator<Item = &'a WorkloadId> + Clone,
    wanted: &str,
    holder: &str,
) -> Result<&'a WorkloadId> {
    let is_called = |id: &&WorkloadId| {
        let (namespace, kind, name) = (&id.namespace, id.kind.as_str(), &id.name);
        [name.clone(), format!("{namespace}/{name}"), format!("{kind}/{name}"), id.to_string()]
            .contains(&wanted.to_owned())
    };
    let found: Vec<_> = all.clone().filter(is_called).collect();
    match found[..] {
        [id] => Ok(id),
        [] => bail!("no workload is called {wanted}; {holder} {}", list(all)),
        _ => bail!("{wanted} could mean {}; say which", list(found)),
    }
}

/// Finds a revision by its name or the start of it. A damaged one is an error.
pub(crate) fn revision(
    store: &Store,
    id: &WorkloadId,
    record: &Record,
    wanted: &str,
) -> Result<RevisionId> {
    let all = || record.revisions.iter().map(|entry| &entry.id);
    let found: Vec<_> = all().filter(|known| known.as_str().starts_with(wanted)).collect();
    let revision = match found[..] {
        [revision] if !wanted.is_empty() => revision,
        [_, _, ..] => bail!("{wanted:?} could mean {}; say which", list(found)),
        _ => bail!("{id} has no revision {wanted:?}; it has {}", list(all())),
    };
    store
        .read_draft(id, revision)
        .with_context(|| format!("revision {revision} cannot be used"))?;
    Ok(revision.clone())
}

/// The first of `preferred` that is whole, or else the newest that is.
pub(crate) fn first_whole<'a>(
    store: &Store,
    id: &WorkloadId,
    record: &'a Record,
    preferred: impl Iterator<Item = &'a RevisionId>,
) -> Result<RevisionId> {
    let found = store.whole_revisions(id, record, preferred).next();
    found.cloned().with_context(|| format!("{id} has no whole revision; see `status`"))
}

/// The checkpoints that have a running container, each with its workload.
pub(crate) fn live_checkpoints(
    running: &[RuntimePod],
) -> impl Iterator<Item = (&WorkloadId, &RuntimePod)> {
    running.iter().filter(|pod| pod.is_alive()).filter_map(|pod| match &pod.origin {
        Origin::Checkpoint { workload, .. } => Some((workload, pod)),
        Origin::Api { .. } | Origin::Static(_) => None,
    })
}

pub(crate) fn is_own(store: &Store, id: &WorkloadId) -> bool {
    store.records().get(id).is_some_and(|record| record.own)
}

pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}
