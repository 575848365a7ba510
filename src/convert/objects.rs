//! The Secrets and ConfigMaps that a parent refers to.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Converter, ENTRY_BYTES, Lookup, ObjectKind, ObjectRef, Obstacle, members};
use crate::model::pod::{items, text};
use crate::model::{Digest, pod};

/// Each object that a parent refers to, with the keys of it that the parent names.
pub(crate) fn named_keys(parent: &Value) -> BTreeMap<ObjectRef, BTreeSet<&str>> {
    let volumes = items(&parent["spec"]["volumes"])
        .flat_map(|volume| items(&volume["projected"]["sources"]).chain([volume]));
    let variables = pod::containers(parent).flat_map(|container| {
        items(&container["env"])
            .map(|entry| &entry["valueFrom"])
            .chain(items(&container["envFrom"]))
    });
    let mut named: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    if volumes.clone().any(|source| source["clusterTrustBundle"].is_object()) {
        named.insert(ObjectRef::TRUST_BUNDLES, BTreeSet::new());
    }
    for selector in volumes.chain(variables).filter_map(Selector::within) {
        let keys = items(&selector.fields["items"]).chain([selector.fields]);
        let known = named.entry(selector.object(parent)).or_default();
        known.extend(keys.filter_map(|item| item["key"].as_str()));
    }
    named
}

/// A reference to an object, from a volume, a projected source, `envFrom` or `valueFrom`.
#[derive(Clone, Copy)]
pub(super) struct Selector<'a> {
    pub(super) kind: ObjectKind,
    pub(super) fields: &'a Value,
}

impl<'a> Selector<'a> {
    pub(super) fn within(source: &'a Value) -> Option<Self> {
        members(source).find_map(|(name, fields)| {
            let kind = match name {
                "secret" | "secretRef" | "secretKeyRef" => ObjectKind::Secret,
                "configMap" | "configMapRef" | "configMapKeyRef" => ObjectKind::ConfigMap,
                _ => return None,
            };
            Some(Self { kind, fields })
        })
    }

    pub(super) fn object(self, parent: &Value) -> ObjectRef {
        let name = self.fields["secretName"].as_str().unwrap_or(text(&self.fields["name"]));
        let namespace = pod::namespace(parent).to_owned();
        ObjectRef { kind: self.kind, namespace, name: name.to_owned() }
    }
}

/// What an object's keys are wanted for. Variables do not see a ConfigMap's `binaryData`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Files,
    Variables,
}

/// The keys of an object in hand, each with its text and whether that is base64.
pub(super) struct Data<'a> {
    object: ObjectRef,
    optional: bool,
    values: BTreeMap<&'a str, (&'a str, bool)>,
}

impl<'a> Data<'a> {
    pub(super) fn keys(&self) -> Vec<&'a str> {
        self.values.keys().copied().collect()
    }
}

impl<'c> Converter<'_, 'c> {
    /// `None` if the object is optional and absent, or an obstacle.
    pub(super) fn data(
        &mut self,
        field: &str,
        selector: Selector<'_>,
        purpose: Purpose,
    ) -> Option<Data<'c>> {
        let object = selector.object(self.parent);
        let optional = selector.fields["optional"] == true;
        let obstacle = match (self.context.objects)(&object) {
            Lookup::Found(_) if !self.has_room() => return None,
            Lookup::Found(found) => {
                let plain = members(&found["data"])
                    .map(|(key, value)| (key, (text(value), object.kind == ObjectKind::Secret)));
                let binary = members(&found["binaryData"])
                    .filter(|_| purpose == Purpose::Files)
                    .map(|(key, value)| (key, (text(value), true)));
                let values: BTreeMap<_, _> = plain.chain(binary).collect();
                self.may_copy(field, values.len() * ENTRY_BYTES).then_some(())?;
                return Some(Data { object, optional, values });
            }
            Lookup::Absent if optional => return None,
            Lookup::Absent => Obstacle::Missing(format!(
                "{field}: {object} does not exist; create it, or mark it optional"
            )),
            Lookup::Unknown => {
                Obstacle::Waiting(format!("{field}: {object} has not been read yet"))
            }
        };
        self.obstacles.push(obstacle);
        None
    }

    /// `None` if the key is optional and absent, or an obstacle.
    pub(super) fn value(&mut self, field: &str, data: &Data<'_>, key: &str) -> Option<Vec<u8>> {
        let object = &data.object;
        let bytes = match data.values.get(key) {
            Some((value, _)) if !self.may_copy(field, value.len()) => return None,
            Some((value, false)) => value.as_bytes().to_vec(),
            Some((value, true)) => {
                // Go's decoder skips line breaks. Our decoder's error would quote a byte.
                let Ok(bytes) = BASE64_STANDARD.decode(value.replace(['\r', '\n'], "")) else {
                    self.refuse(field, format!("key {key} of {object} is not base64; encode it"));
                    return None;
                };
                bytes
            }
            None if data.optional => return None,
            None => {
                self.obstacles.push(Obstacle::Missing(format!(
                    "{field}: {object} has no key {key}; add it, or mark it optional"
                )));
                return None;
            }
        };
        let source = format!("{} {}, key {key}", object.kind.as_str(), object.name);
        self.draft.snapshot.sources.insert(source, Digest::of(&bytes));
        Some(bytes)
    }
}
