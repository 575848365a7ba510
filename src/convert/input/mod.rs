//! Reads what `kubectl apply` reads, with the same meaning. No error quotes the input's values.

mod syntax;
pub(crate) mod template;

use std::io::Read;

use anyhow::{Context, bail, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::model::pod::text;

const MAX_MIB: usize = 32;

/// One Kubernetes object. It has no `Debug`: it may be a Secret.
pub(crate) struct Object {
    /// `FILE:LINE`, where the document that holds it starts.
    pub(crate) origin: String,
    /// With no null fields, and with a Secret's `stringData` moved into `data`.
    pub(crate) value: Value,
}

/// Reads every object of one file, which errors call `name`. Lists are flattened.
pub(crate) fn parse(name: &str, reader: impl Read) -> anyhow::Result<Vec<Object>> {
    let mut bytes = Vec::new();
    let mut bounded = reader.take((MAX_MIB as u64 + 1) << 20);
    bounded.read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= MAX_MIB << 20, "{name}: the input is over {MAX_MIB} MiB");

    let mut objects = Vec::new();
    for (line, document) in syntax::documents(&bytes).map_err(|fault| fault.in_file(name))? {
        let origin = format!("{name}:{line}");
        flatten(document, &origin, &mut objects).context(origin)?;
    }
    Ok(objects)
}

/// The first document of a file, as it is written. `None` if the file has no such thing.
pub(crate) fn first_document(bytes: &[u8]) -> Option<Value> {
    Some(syntax::documents(bytes).ok()?.into_iter().next()?.1)
}

fn flatten(mut value: Value, origin: &str, objects: &mut Vec<Object>) -> anyhow::Result<()> {
    ensure!(value.is_object(), "this is not a Kubernetes object, which is a map with a kind");
    for field in ["kind", "apiVersion"] {
        ensure!(!text(&value[field]).is_empty(), "the object has no {field}");
    }
    let (kind, version) = (text(&value["kind"]).to_owned(), value["apiVersion"].clone());
    if let Some(item_kind) = kind.strip_suffix("List").filter(|_| value.get("items").is_some()) {
        let items = match value["items"].take() {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            _ => bail!("the items of a {kind} must be a list"),
        };
        for (index, mut item) in items.into_iter().enumerate() {
            // The API leaves these out of the items of a typed list.
            if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                fields.entry("kind").or_insert(item_kind.into());
                fields.entry("apiVersion").or_insert(version.clone());
            }
            flatten(item, origin, objects).with_context(|| format!("items[{index}]"))?;
        }
        return Ok(());
    }
    normalize(&mut value);
    if version == "v1" && matches!(kind.as_str(), "Secret" | "ConfigMap") {
        let name = crate::model::pod::name(&value).to_owned();
        store_data(&mut value, kind == "Secret").with_context(|| format!("{kind} {name}"))?;
    }
    objects.push(Object { origin: origin.to_owned(), value });
    Ok(())
}

/// To the API a null field is absent, and a null in a map of strings is the empty string.
/// kubectl sends `80.0` as `80`.
fn normalize(value: &mut Value) {
    const STRING_MAPS: [&str; 7] = [
        "annotations",
        "binaryData",
        "data",
        "labels",
        "matchLabels",
        "nodeSelector",
        "stringData",
    ];
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(fields) => fields.retain(|name, field| {
            match field.as_object_mut().filter(|_| STRING_MAPS.contains(&name.as_str())) {
                Some(map) => map.values_mut().filter(|v| v.is_null()).for_each(|v| *v = "".into()),
                None => normalize(field),
            }
            !field.is_null()
        }),
        Value::Number(number) if number.is_f64() => {
            // Printed, a whole number has no point.
            if let Some(Ok(whole)) = number.as_f64().map(|float| float.to_string().parse::<i64>()) {
                *value = whole.into();
            }
        }
        _ => {}
    }
}

/// Checks a Secret or a ConfigMap as the apiserver would, and leaves it as the API would serve it.
fn store_data(object: &mut Value, is_secret: bool) -> anyhow::Result<()> {
    for field in ["data", "binaryData", "stringData"] {
        let Some(map) = object.get(field) else { continue };
        let is_encoded = field == if is_secret { "data" } else { "binaryData" };
        let map = map.as_object().with_context(|| format!("{field} must be a map"))?;
        for (position, (key, value)) in (1..).zip(map) {
            // A misplaced colon or comma can turn a value into a key, so a bad key is not quoted.
            let is_valid = key.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
            ensure!(
                is_valid && !matches!(key.as_str(), "" | ".") && !key.starts_with(".."),
                "key {position} of {field}, in sorted order, is not made of letters, digits, '-', '_' and '.'"
            );
            let value = value
                .as_str()
                .with_context(|| format!("{field}.{key} must be a string; quote it"))?;
            ensure!(
                !is_encoded || BASE64_STANDARD.decode(value.replace(['\r', '\n'], "")).is_ok(),
                "{field}.{key} is not base64"
            );
        }
    }
    let plain = object.as_object_mut().filter(|_| is_secret).and_then(|o| o.remove("stringData"));
    for (key, value) in plain.iter().filter_map(Value::as_object).flatten() {
        object["data"][key] = BASE64_STANDARD.encode(text(value)).into();
    }
    Ok(())
}
