//! How two pod specs would differ on one node. No I/O.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::Value;

use super::address;
use super::edit::remove;
use crate::model::pod::{containers_mut, text};

/// Lines that only `old` has, marked `-`, and that only `new` has, marked `+`. Both specs must have
/// the API's defaults. Where a pod may run, and the order of flags and named items, do not count.
pub(super) fn between(old: &Value, new: &Value, address: Option<IpAddr>) -> Vec<String> {
    let (old, new) = (lines(old, address), lines(new, address));
    let marked = old.symmetric_difference(&new);
    marked.map(|line| format!("{} {line}", if old.contains(line) { '-' } else { '+' })).collect()
}

/// Nothing, if there is no difference.
pub(super) fn under(heading: String, difference: Vec<String>) -> Vec<String> {
    (!difference.is_empty()).then_some(heading).into_iter().chain(difference).collect()
}

fn lines(spec: &Value, address: Option<IpAddr>) -> BTreeSet<String> {
    let mut spec = spec.clone();
    for placement in ["affinity", "nodeSelector", "tolerations"] {
        remove(&mut spec, placement);
    }
    if let Some(address) = address {
        containers_mut(&mut spec).for_each(|container| address::localise(container, address));
    }
    let mut lines = BTreeSet::new();
    flatten("spec", &spec, &mut lines);
    lines
}

fn flatten(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (name, field) in fields {
                flatten(&format!("{path}.{name}"), field, lines);
            }
        }
        Value::Array(words) if words.iter().all(Value::is_string) => {
            for flag in flags(words) {
                let flag: Vec<&str> = flag.iter().map(text).collect();
                lines.insert(format!("{path}: {}", flag.join(" ")));
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let key = item_key(item).map_or_else(|| index.to_string(), str::to_owned);
                flatten(&format!("{path}[{key}]"), item, lines);
            }
        }
        Value::String(text) => _ = lines.insert(format!("{path}: {text}")),
        other => _ = lines.insert(format!("{path}: {other}")),
    }
}

/// A flag keeps the words that follow it, or two flags could swap values unseen.
pub(super) fn flags(words: &[Value]) -> impl Iterator<Item = &[Value]> {
    words.chunk_by(|_, next| !text(next).starts_with('-'))
}

/// What tells an item of a list from the others.
pub(super) fn item_key(item: &Value) -> Option<&str> {
    ["mountPath", "name"].into_iter().find_map(|key| item[key].as_str())
}
