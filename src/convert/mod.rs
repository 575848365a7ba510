//! A parent and the objects it refers to become a revision, or the reason why not. No I/O, no clock.

mod api_address;
mod container;
mod downward;
mod env;
mod expansion;
mod fields;
pub(crate) mod input;
mod launch;
mod mounts;
mod objects;
mod projection;
mod quantity;
mod resolve;
mod saved_volume;
mod strict;
#[cfg(test)]
mod tests;
mod trust_bundle;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

pub(crate) use self::api_address::{SERVICE_ACCOUNT_PATH, is_api_client};
pub(crate) use self::env::probe_command;
use self::mounts::Mounts;
pub(crate) use self::objects::named_keys;
pub(crate) use self::quantity::{requested, thousandths};
pub(crate) use self::resolve::resolve;
use crate::model::{
    Access, Digest, Draft, Entry, ImageConfig, Kind, RelativePath, Role, Snapshot, WorkloadId, pod,
};

/// A small pod can name one large object, or one long variable, any number of times.
const MOST_COPIED_MIB: usize = 128;
/// What a key or a mount costs, however little it holds.
const ENTRY_BYTES: usize = 128;
/// Each is looked up by name, one by one.
const MOST_CONTAINERS: usize = 1000;

/// A Secret or a ConfigMap in the parent's namespace, or [`ObjectRef::TRUST_BUNDLES`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectRef {
    pub(crate) kind: ObjectKind,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ObjectKind {
    Secret,
    ConfigMap,
    TrustBundles,
}

impl ObjectKind {
    /// Part of a revision's content, and so of its name: it must never change.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
            Self::TrustBundles => "TrustBundles",
        }
    }
}

impl ObjectRef {
    /// All of the cluster's ClusterTrustBundles, as the `items` of one list: a pod may select them by label.
    pub(crate) const TRUST_BUNDLES: Self =
        Self { kind: ObjectKind::TrustBundles, namespace: String::new(), name: String::new() };
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.as_str(), self.namespace, self.name)
    }
}

/// What is known of an object. Unknown is not absent: it is never skipped as optional.
#[derive(Clone, Copy)]
pub(crate) enum Lookup<'a> {
    /// The object as the API serves it.
    Found(&'a Value),
    Absent,
    Unknown,
}

/// Everything besides the parent that a conversion reads.
pub(crate) struct Context<'a> {
    pub(crate) objects: &'a dyn Fn(&ObjectRef) -> Lookup<'a>,
    /// By the image's name in the pod. An image that the runtime does not have is left out.
    pub(crate) images: &'a BTreeMap<String, ImageConfig>,
    /// The host and port at which this node reaches the API without kube-proxy.
    pub(crate) api_server: Option<(&'a str, u16)>,
}

pub(crate) struct Conversion {
    pub(crate) draft: Draft,
    pub(crate) notes: Vec<Note>,
}

/// What happened to one field, and why. It never holds a Secret's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Note {
    pub(crate) kind: NoteKind,
    pub(crate) field: String,
    pub(crate) why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoteKind {
    Dropped,
    Rewritten,
    Warning,
}

/// Why there is no revision. Each sentence names the field and the remedy, never a Secret's value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    /// The pod must change.
    Refused(String),
    /// The API shows that an object or a key that the pod needs does not exist.
    Missing(String),
    /// An object or an image is not in hand yet.
    Waiting(String),
}

impl Obstacle {
    pub(crate) fn sentence(&self) -> &str {
        let (Self::Refused(sentence) | Self::Missing(sentence) | Self::Waiting(sentence)) = self;
        sentence
    }
}

/// The objects that [`convert`] will look up.
pub(crate) fn references(parent: &Value) -> BTreeSet<ObjectRef> {
    named_keys(parent).into_keys().collect()
}

/// Of several obstacles it gives those that waiting is least likely to clear.
pub(crate) fn convert(parent: &Value, context: &Context<'_>) -> Result<Conversion, Obstacle> {
    /// Keeps the sentence within what an Event holds.
    const SHOWN: usize = 3;
    convert_or_list(parent, context).map_err(|obstacles| {
        let kind = match obstacles.iter().min() {
            Some(Obstacle::Missing(_)) => Obstacle::Missing,
            Some(Obstacle::Waiting(_)) => Obstacle::Waiting,
            _ => Obstacle::Refused,
        };
        let alike = obstacles.iter().filter(|other| **other == kind(other.sentence().to_owned()));
        let sentences: Vec<&str> = alike.map(Obstacle::sentence).collect();
        kind(match sentences.split_at_checked(SHOWN) {
            Some((shown, rest @ [_, ..])) => {
                format!("{} (and {} more)", shown.join(". "), rest.len())
            }
            _ => sentences.join(". "),
        })
    })
}

/// As [`convert`], with no object or image in hand.
pub(crate) fn without_api(parent: &Value) -> Result<Conversion, Obstacle> {
    let (objects, images) = (&|_: &ObjectRef| Lookup::Unknown, &BTreeMap::new());
    convert(parent, &Context { objects, images, api_server: None })
}

/// As [`convert`], with every obstacle.
pub(crate) fn convert_or_list(
    parent: &Value,
    context: &Context<'_>,
) -> Result<Conversion, Vec<Obstacle>> {
    let refusal = |why: String| vec![Obstacle::Refused(why)];
    // From here on every known field has its type, so editing the JSON cannot panic.
    let typed = json!({"metadata": parent["metadata"], "spec": parent["spec"]});
    serde_path_to_error::deserialize::<_, Pod>(&typed).map_err(|e| refusal(e.to_string()))?;
    if pod::items(&parent["spec"]["containers"]).len() == 0 {
        return Err(refusal("spec.containers: a pod needs at least one container".into()));
    }
    if pod::containers(parent).count() > MOST_CONTAINERS {
        return Err(refusal(format!("spec.containers: the limit is {MOST_CONTAINERS}")));
    }

    let mut converter = Converter::new(parent, context);
    let metadata = converter.metadata();
    let mut spec = converter.spec();
    converter.drop_gated_values(&mut spec);
    converter.volumes(&mut spec);
    for (field, container) in pod::containers_by_field(&mut spec) {
        converter.container(&field, container);
    }

    let Converter { mut draft, notes, obstacles, .. } = converter;
    draft.snapshot.pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    if obstacles.is_empty() { Ok(Conversion { draft, notes }) } else { Err(obstacles) }
}

/// One conversion under way. It goes on past an obstacle, so that all of them can be told at once.
struct Converter<'a, 'c> {
    parent: &'a Value,
    context: &'a Context<'c>,
    volume_names: BTreeSet<&'a str>,
    mounts: Mounts<'a>,
    /// In bytes.
    copied: usize,
    draft: Draft,
    notes: Vec<Note>,
    obstacles: Vec<Obstacle>,
}

impl<'a, 'c> Converter<'a, 'c> {
    fn new(parent: &'a Value, context: &'a Context<'c>) -> Self {
        let mut obstacles = Vec::new();
        let workload = WorkloadId::of(parent).unwrap_or_else(|error| {
            obstacles.push(Obstacle::Refused(format!("metadata: {error}")));
            WorkloadId { namespace: String::new(), name: String::new(), kind: Kind::Pod }
        });
        let snapshot = Snapshot {
            workload,
            role: Role::of(parent),
            pod: Value::Null,
            mounts: BTreeMap::new(),
            entries: BTreeMap::new(),
            live: BTreeMap::new(),
            sources: BTreeMap::new(),
        };
        let draft = Draft { snapshot, contents: BTreeMap::new() };
        let volume_names = pod::items(&parent["spec"]["volumes"]).map(|it| pod::text(&it["name"]));
        let (volume_names, mounts) = (volume_names.collect(), Mounts::of(parent));
        Self { parent, context, volume_names, mounts, copied: 0, draft, notes: vec![], obstacles }
    }

    /// Counts what goes into the revision. Past the limit it refuses, once.
    fn may_copy(&mut self, field: &str, bytes: usize) -> bool {
        let had_room = self.has_room();
        self.copied = self.copied.saturating_add(bytes);
        if had_room && !self.has_room() {
            self.refuse(
                field,
                format!("the pod's files and variables exceed {MOST_COPIED_MIB} MiB"),
            );
        }
        self.has_room()
    }

    fn has_room(&self) -> bool {
        self.copied <= MOST_COPIED_MIB << 20
    }

    fn note(&mut self, kind: NoteKind, field: impl Into<String>, why: impl Into<String>) {
        self.notes.push(Note { kind, field: field.into(), why: why.into() });
    }

    fn refuse(&mut self, field: &str, why: impl fmt::Display) {
        self.obstacles.push(Obstacle::Refused(format!("{field}: {why}")));
    }

    /// Adds an entry, and the folders above it that are not there yet, with the access `above`.
    fn add_entry(&mut self, field: &str, path: &str, entry: Entry, above: Access) {
        let folders = path.match_indices('/').map(|(end, _)| (&path[..end], Entry::Folder(above)));
        for (path, entry) in folders.chain([(path, entry)]) {
            let path = match RelativePath::try_from(path.to_owned()) {
                Ok(path) => path,
                Err(error) => return self.refuse(field, error),
            };
            match (self.draft.snapshot.entries.get(&path), &entry) {
                (None, _) => drop(self.draft.snapshot.entries.insert(path, entry)),
                (Some(Entry::Folder(_)), Entry::Folder(_)) => {}
                _ => return self.refuse(field, format!("{path} is wanted twice; rename one")),
            }
        }
    }

    fn file(&mut self, access: Access, bytes: Vec<u8>) -> Entry {
        let digest = Digest::of(&bytes);
        self.draft.contents.insert(digest.clone(), bytes);
        Entry::File(access, digest)
    }

    /// A name for a volume of ours that none of the parent's has.
    fn free_volume_name(&self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut attempt = 1;
        while self.volume_names.contains(name.as_str()) {
            attempt += 1;
            name = format!("{wanted}-{attempt}");
        }
        name
    }
}

/// Removes a field, and gives its value unless that says nothing.
fn take(object: &mut Value, field: &str) -> Option<Value> {
    object.as_object_mut()?.remove(field).filter(|value| !is_empty(value))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// The fields of an object that are set, or none if the value is anything else.
fn members(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.as_str(), value))
}

/// Sets a list, or removes the field when the list is empty.
fn set_list(object: &mut Value, field: &str, items: Vec<Value>) {
    take(object, field);
    if !items.is_empty() {
        object[field] = items.into();
    }
}

/// What the API asks of a volume's, a container's or a host's name.
fn is_dns_label(name: &str) -> bool {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    (1..=63).contains(&name.len()) && name.bytes().all(allowed) && name.trim_matches('-') == name
}
