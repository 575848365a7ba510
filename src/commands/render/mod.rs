//! `render`: shows what the daemon would make of a manifest, with no cluster.

mod files;
mod kinds;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use clap::ValueEnum;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::commands::output::{print, to_yaml};
use crate::convert;
use crate::convert::input::{Object, template};
use crate::convert::{Context, Lookup, NoteKind, ObjectKind, ObjectRef};
use crate::model::pod::text;
use crate::model::{ImageConfig, ParentName, RevisionId, Snapshot, keys, pod};
use crate::store::Layout;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or a folder of manifests, or - for standard input. May be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// How to print the manifests. Several are printed as YAML documents, or as a JSON List
    #[arg(short, long, value_enum, default_value_t = Format::Yaml)]
    output: Format,
    /// The namespace of objects that name none
    #[arg(short, long, default_value = "default")]
    namespace: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut objects = Vec::new();
    for file in &args.files {
        objects.extend(files::read(file)?);
    }
    let outcomes = all(objects, &args.namespace)?;
    let manifests: Vec<&Value> = outcomes.iter().flatten().collect();
    print(args.output.text(&manifests)?)?;
    Ok(if manifests.len() < outcomes.len() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Each workload's manifest, or `None` if it is refused.
pub(super) fn all(mut objects: Vec<Object>, namespace: &str) -> anyhow::Result<Vec<Option<Value>>> {
    ensure!(!objects.is_empty(), "the input holds no object");
    for object in &mut objects {
        if let Some(metadata) = object.value.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.entry("namespace").or_insert(namespace.into());
        }
    }

    let cluster = Cluster::new(&objects);
    let mut outcomes = Vec::new();
    for object in &objects {
        let kind = text(&object.value["kind"]);
        kinds::check(&object.value).with_context(|| object.origin.clone())?;
        let Some(parent) = template::first_pod(&object.value) else { continue };
        if matches!(kind, "Pod" | "DaemonSet" | "Deployment" | "StatefulSet")
            || pod::opts_in(&parent)
        {
            let (namespace, name) = (pod::namespace(&object.value), pod::name(&object.value));
            tell!("{}: {kind} {namespace}/{name}", object.origin);
            outcomes.push(cluster.render(parent));
        }
    }
    if outcomes.is_empty() {
        tell!("the input holds no Pod, DaemonSet, Deployment or StatefulSet");
    }
    Ok(outcomes)
}

/// The input's core objects, by kind, namespace and name. As in `kubectl apply`, the last one wins.
struct Cluster<'a>(BTreeMap<[&'a str; 3], &'a Value>);

impl<'a> Cluster<'a> {
    fn new(objects: &'a [Object]) -> Self {
        let core = objects.iter().map(|object| &object.value).filter(|o| o["apiVersion"] == "v1");
        Self(core.map(|o| ([text(&o["kind"]), pod::namespace(o), pod::name(o)], o)).collect())
    }

    fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&'a Value> {
        self.0.get(&[kind, namespace, name]).copied()
    }

    /// Tells what becomes of the parent. `None` if it is refused.
    fn render(&self, mut parent: Value) -> Option<Value> {
        let account =
            self.find("ServiceAccount", pod::namespace(&parent), pod::service_account(&parent));
        template::admit(&mut parent, account.unwrap_or(&Value::Null));
        if let Some((key, value)) = pod::near_miss(&parent) {
            remark(
                "warning",
                &format!(
                    "metadata.annotations[{key}]: {value:?} is not \"true\", so no checkpoint is made"
                ),
            );
        } else if !pod::opts_in(&parent) {
            let key = keys::OPT_IN[0];
            remark(
                "warning",
                &format!(
                    "metadata.annotations: no checkpoint is made until the pod has {key}: \"true\""
                ),
            );
        }
        let namespace = pod::namespace(&parent);
        if namespace != "kube-system" {
            remark(
                "warning",
                &format!(
                    "metadata.namespace: the annotation counts in {namespace} only if the \
                     checkpointer runs there, or has it in --namespaces"
                ),
            );
        }
        for field in unknown_fields(&parent) {
            let why = "kubectl refuses this unknown field, unless the cluster is newer than we are";
            remark("warning", &format!("{field}: {why}"));
        }

        assume_trust_bundles(&mut parent);
        let mut objects = BTreeMap::from([(ObjectRef::TRUST_BUNDLES, json!({"items": []}))]);
        let mut named = convert::named_keys(&parent);
        named.remove(&ObjectRef::TRUST_BUNDLES);
        for (object, keys) in named {
            let found = self.find(object.kind.as_str(), &object.namespace, &object.name);
            let value = found.cloned().unwrap_or_else(|| {
                remark("absent", &format!("{object} is not in the input, so its keys are assumed"));
                placeholder(&object, keys)
            });
            objects.insert(object, value);
        }
        let images = pod::containers(&parent).map(|container| {
            let image = text(&container["image"]);
            let entrypoint = vec![format!("<the entry point of {image}>")];
            (image.to_owned(), ImageConfig { entrypoint, cmd: Vec::new() })
        });
        let context = Context {
            objects: &|object| objects.get(object).map_or(Lookup::Unknown, Lookup::Found),
            images: &images.collect(),
            api_server: Some(("<the host in the node's kubeconfig>", 6443)),
        };

        let conversion = convert::convert_or_list(&parent, &context)
            .map_err(|obstacles| obstacles.iter().for_each(|o| remark("refused", o.sentence())))
            .ok()?;
        for (kind, label) in [
            (NoteKind::Dropped, "dropped"),
            (NoteKind::Rewritten, "rewritten"),
            (NoteKind::Warning, "warning"),
        ] {
            for note in conversion.notes.iter().filter(|note| note.kind == kind) {
                remark(label, &format!("{}: {}", note.field, note.why));
            }
        }
        Some(manifest(&conversion.draft.snapshot, &parent))
    }
}

/// A field of the wrong type ends the search, and is for the conversion to refuse.
fn unknown_fields(parent: &Value) -> Vec<String> {
    let mut fields = Vec::new();
    let note = |path: serde_ignored::Path<'_>| fields.push(path.to_string().replace(".?", ""));
    let _typed: Result<Pod, _> = serde_ignored::deserialize(parent, note);
    fields
}

/// They are the cluster's own and leave no trace in a manifest, so none need be in the input.
fn assume_trust_bundles(parent: &mut Value) {
    let volumes = parent.pointer_mut("/spec/volumes").and_then(Value::as_array_mut);
    let lists = volumes
        .into_iter()
        .flatten()
        .filter_map(|v| v.pointer_mut("/projected/sources")?.as_array_mut());
    for bundle in lists.flatten().filter_map(|s| s.get_mut("clusterTrustBundle")?.as_object_mut()) {
        bundle.insert("optional".into(), true.into());
    }
}

/// Stands for an object that the cluster is expected to have.
fn placeholder(object: &ObjectRef, mut keys: BTreeSet<&str>) -> Value {
    if object.kind == ObjectKind::Secret {
        // Any key at all makes an `envFrom` need the launcher.
        keys.insert("unknown");
    }
    let value = |key: &str| match object.kind {
        ObjectKind::Secret => BASE64_STANDARD.encode("unknown"),
        _ => format!("<key {key} of {object}>"),
    };
    json!({"data": keys.into_iter().map(|key| (key, value(key))).collect::<Value>()})
}

fn manifest(snapshot: &Snapshot, parent: &Value) -> Value {
    // A real revision is named after its content, Secrets included, with a salt that only the node has.
    let revision = RevisionId::placeholder();
    let parent = ParentName { name: pod::name(parent).into(), uid: pod::uid(parent).into() };
    snapshot.manifest(&Layout::default().placement(&snapshot.workload, &revision, &parent))
}

impl Format {
    fn text(self, manifests: &[&Value]) -> anyhow::Result<String> {
        Ok(match (self, manifests) {
            (_, []) => String::new(),
            (Self::Yaml, _) => {
                let documents = manifests.iter().copied().map(to_yaml);
                documents.collect::<Result<Vec<_>, _>>()?.join("---\n")
            }
            (Self::Json, [manifest]) => format!("{manifest:#}\n"),
            (Self::Json, _) => {
                format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": manifests}))
            }
        })
    }
}

fn remark(label: &str, sentence: &str) {
    tell!("  {label:<9} {sentence}");
}
