//! What differs between two revisions. A snapshot's pod holds no Secret's value, and of its files
//! only the names are told.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde_json::Value;

use crate::model::Snapshot;
use crate::model::pod::{items, text};

/// Whether a field's values may be told, or only that it has changed.
pub(super) type Shows<'a> = &'a dyn Fn(&str) -> bool;

/// One line for each difference.
pub(super) fn changes(old: &Snapshot, new: &Snapshot, shows: Shows<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for field in ["metadata", "spec"] {
        compare(field, &old.pod[field], &new.pod[field], shows, &mut lines);
    }
    lines.extend(by_name("", &old.sources, &new.sources));
    // Files follow from all that. They are news only when nothing else is: a mode, say.
    if lines.is_empty() {
        lines.extend(by_name("file ", &old.entries, &new.entries));
        lines.extend(by_name("file ", &old.live, &new.live));
    }
    lines
}

fn by_name<K: Ord + Display, V: PartialEq>(
    prefix: &str,
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
) -> Vec<String> {
    let names: BTreeSet<&K> = old.keys().chain(new.keys()).collect();
    let lines = names.into_iter().filter_map(|name| {
        let what = match (old.get(name), new.get(name)) {
            (None, _) => "added",
            (_, None) => "removed",
            (old, new) if old != new => "changed",
            _ => return None,
        };
        Some(format!("{prefix}{name}: {what}"))
    });
    lines.collect()
}

fn compare(field: &str, old: &Value, new: &Value, shows: Shows<'_>, lines: &mut Vec<String>) {
    if old == new {
        return;
    }
    let before = lines.len();
    if let (Some(old), Some(new)) = (members(old), members(new)) {
        for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let [old, new] = [&old, &new].map(|all| all.get(name).copied().unwrap_or(&Value::Null));
            compare(&format!("{field}{name}"), old, new, shows, lines);
        }
    } else if !shows(field) {
        lines.push(format!("{field}: changed"));
    } else if old.is_array() || new.is_array() {
        for (from, other, what) in [(old, new, "removed"), (new, old, "added")] {
            let only = items(from).filter(|item| !items(other).any(|other| other == *item));
            lines.extend(only.map(|item| format!("{field}: {what} {item}")));
        }
    } else {
        lines.push(match (old, new) {
            (Value::Null, _) => format!("{field}: added {new}"),
            (_, Value::Null) => format!("{field}: removed {old}"),
            _ => format!("{field}: {old} -> {new}"),
        });
    }
    if lines.len() == before {
        lines.push(format!("{field}: rearranged"));
    }
}

/// An object's fields as `.name`, or a list's items as `[name]` if each has one of its own.
fn members(value: &Value) -> Option<BTreeMap<String, &Value>> {
    match value {
        Value::Object(fields) => Some(fields.iter().map(|(k, v)| (format!(".{k}"), v)).collect()),
        Value::Array(list) if list.iter().all(|item| item["name"].is_string()) => {
            let named = list.iter().map(|item| (format!("[{}]", text(&item["name"])), item));
            Some(named.collect::<BTreeMap<_, _>>()).filter(|named| named.len() == list.len())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(old: &Value, new: &Value) -> Vec<String> {
        let mut lines = Vec::new();
        compare("spec", old, new, &|_| true, &mut lines);
        lines
    }

    #[test]
    fn items_are_matched_by_name_and_words_by_value() {
        let old = json!({"containers": [{"name": "a", "image": "v1", "args": ["-x", "-v=1"]}]});
        let new = json!({"hostPID": true, "containers": [
            {"name": "b"},
            {"name": "a", "image": "v2", "args": ["-v=2", "-x"]},
        ]});
        let expected = [
            r#"spec.containers[a].args: removed "-v=1""#,
            r#"spec.containers[a].args: added "-v=2""#,
            r#"spec.containers[a].image: "v1" -> "v2""#,
            r#"spec.containers[b]: added {"name":"b"}"#,
            "spec.hostPID: added true",
        ];
        assert_eq!(lines(&old, &new), expected);
    }

    #[test]
    fn a_new_order_is_a_change() {
        assert_eq!(lines(&json!(["a", "b"]), &json!(["b", "a"])), ["spec: rearranged"]);
    }

    #[test]
    fn items_that_share_a_name_do_not_hide_each_other() {
        let mounts = |path| json!([{"name": "v", "mountPath": path}, {"name": "v"}]);
        assert_eq!(lines(&mounts("/a"), &mounts("/b")).len(), 2);
    }
}
