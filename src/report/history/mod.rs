//! A workload's revisions, their verdicts, and what changed between them: in full for root on the
//! node, and with fewer values on the Node, which more people may read.

mod changes;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::changes::{Shows, changes};
use super::published::LARGEST_ANNOTATION;
use crate::model::{
    Component, Record, Records, RevisionId, RevisionRecord, WorkloadId, keys, pod, printable,
};
use crate::store::Store;

/// Of one revision on the Node.
const MOST_CHANGES: usize = 12;
const LONGEST_CHANGE: usize = 200;

pub(crate) type Histories = BTreeMap<WorkloadId, Vec<Row>>;

/// Its fields are an interface.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) id: RevisionId,
    pub(crate) saved: String,
    pub(crate) verdict: String,
    pub(crate) failure: Option<String>,
    pub(crate) notes: Vec<String>,
    /// Since the nearest earlier revision that can be read.
    pub(crate) changes: Vec<String>,
}

pub(crate) fn in_full(store: &Store, id: &WorkloadId, record: &Record) -> Vec<Row> {
    with_changes(store, id, rows(store, id, record), &|_| true)
}

pub(crate) fn annotated(node: &Value) -> Option<Histories> {
    serde_json::from_str(pod::annotation(node, keys::HISTORY)?).ok()
}

/// Compares revisions only when there is news, and not at each pass.
#[derive(Default)]
pub(super) struct Published {
    without_changes: Option<Histories>,
    annotation: String,
}

impl Published {
    pub(super) fn annotation(&mut self, store: &Store, records: &Records) -> &str {
        let now =
            records.iter().map(|(id, record)| (id.clone(), rows(store, id, record))).collect();
        if self.without_changes.as_ref() != Some(&now) {
            self.annotation = annotation(store, records, &now);
            self.without_changes = Some(now);
        }
        &self.annotation
    }
}

/// A flag or a variable can hold a password. A component's flags are in kubeadm's ConfigMap anyway,
/// but not those of its sidecars.
fn is_public(field: &str, component: Option<Component>) -> bool {
    match field.rsplit_once("].") {
        Some((_, "image")) => true,
        Some((container, "command" | "args")) => component
            .is_some_and(|it| container.strip_prefix("spec.containers[") == Some(it.name())),
        _ => false,
    }
}

fn annotation(store: &Store, records: &Records, without_changes: &Histories) -> String {
    let mut histories = Histories::new();
    for ((id, record), rows) in records.iter().zip(without_changes.values()) {
        let shows = |field: &str| is_public(field, record.role.component());
        let mut rows = with_changes(store, id, rows.clone(), &shows);
        for row in &mut rows {
            shorten(&mut row.changes);
        }
        histories.insert(id.clone(), rows);
    }
    if printable(json!(histories)).len() > LARGEST_ANNOTATION {
        histories.retain(|id, _| records.get(id).is_some_and(Record::is_own_or_essential));
    }
    Some(printable(json!(histories)))
        .filter(|it| it.len() <= LARGEST_ANNOTATION)
        .unwrap_or_default()
}

fn shorten(changes: &mut Vec<String>) {
    for change in changes.iter_mut().filter(|change| change.len() > LONGEST_CHANGE) {
        change.replace_range(change.floor_char_boundary(LONGEST_CHANGE).., "...");
    }
    let more = changes.drain(MOST_CHANGES.min(changes.len())..).count();
    changes.extend((more > 0).then(|| format!("and {more} more")));
}

fn rows(store: &Store, id: &WorkloadId, record: &Record) -> Vec<Row> {
    let row = |entry: &RevisionRecord| Row {
        id: entry.id.clone(),
        saved: format!("{:.0}", entry.saved),
        verdict: entry.verdict().to_owned(),
        failure: entry.failure.as_ref().map(|failure| failure.why.clone()),
        notes: notes(store, id, record, entry),
        changes: Vec::new(),
    };
    record.revisions.iter().map(row).collect()
}

fn with_changes(store: &Store, id: &WorkloadId, mut rows: Vec<Row>, shows: Shows<'_>) -> Vec<Row> {
    let mut earlier = None;
    for row in &mut rows {
        let snapshot = store.snapshot(id, &row.id);
        row.changes
            .extend(earlier.zip(snapshot).into_iter().flat_map(|(a, b)| changes(a, b, shows)));
        earlier = snapshot.or(earlier);
    }
    rows
}

fn notes(
    store: &Store,
    id: &WorkloadId,
    record: &Record,
    RevisionRecord { id: revision, .. }: &RevisionRecord,
) -> Vec<String> {
    let on_disk = store.on_disk();
    let notes = [
        (record.assigned().is_some_and(|newest| newest.id == *revision), "assigned"),
        (record.last_known_good() == Some(revision), "last known good"),
        (on_disk.manifests.iter().any(|m| m.workload == *id && m.revision == *revision), "active"),
        (on_disk.orders.pins.get(id) == Some(revision), "pinned"),
        (!store.is_whole(id, revision), "damaged"),
    ];
    notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_images_and_a_components_own_flags_have_their_values_on_the_node() {
        let apiserver = Some(Component::Apiserver);
        for (field, component, expected) in [
            ("spec.containers[kms].image", None, true),
            ("spec.containers[kube-apiserver].command", apiserver, true),
            ("spec.containers[kube-apiserver].command", None, false),
            ("spec.containers[kube-apiserver].env[KEY].value", apiserver, false),
            ("spec.containers[kms].args", apiserver, false),
        ] {
            assert_eq!(is_public(field, component), expected, "{field}");
        }
    }
}
