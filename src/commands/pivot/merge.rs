//! Carries the changes made to a static pod over to the DaemonSet that it came from. No I/O.

use serde_json::Value;

use super::diff::{flags, item_key};
use crate::model::pod::text;

/// `ours`, except where `theirs` is new: where it is none of the `earlier` forms of itself.
pub(super) fn merge(ours: &Value, theirs: &Value, earlier: &[Value]) -> Value {
    merge_field("", ours, theirs, earlier)
}

fn merge_field(field: &str, ours: &Value, theirs: &Value, earlier: &[Value]) -> Value {
    if earlier.contains(theirs) {
        return ours.clone();
    }
    let (Some(our_parts), Some(their_parts)) = (Parts::of(ours), Parts::of(theirs)) else {
        return theirs.clone();
    };
    let earlier: Vec<Parts> = earlier.iter().map(|it| Parts::of(it).unwrap_or_default()).collect();
    let added = their_parts.keys().filter(|key| our_parts.get(key).is_null());
    let merged = our_parts.keys().chain(added).filter_map(|key| {
        let earlier: Vec<Value> = earlier.iter().map(|parts| parts.get(key).clone()).collect();
        let (ours, theirs) = (our_parts.get(key), their_parts.get(key));
        // The words of one flag go together, and a volume or a variable has one source.
        let is_whole = our_parts.are_words || matches!(field, "volumes" | "env");
        let is_new = is_whole && !earlier.contains(theirs);
        let part = if is_new { theirs.clone() } else { merge_field(key, ours, theirs, &earlier) };
        (!part.is_null()).then_some((key, part))
    });
    match ours {
        Value::Object(_) => merged.collect(),
        _ if our_parts.are_words => {
            merged.flat_map(|(_, words)| words.as_array().cloned().unwrap_or_default()).collect()
        }
        _ => merged.map(|(_, item)| item).collect(),
    }
}

/// An object's fields, a list's named items or a command line's flags, in order.
#[derive(Default)]
struct Parts {
    by_key: Vec<(String, Value)>,
    are_words: bool,
}

impl Parts {
    fn of(value: &Value) -> Option<Self> {
        let by_key = match value {
            Value::Object(fields) => fields.clone().into_iter().collect(),
            Value::Array(words) if words.iter().all(Value::is_string) => {
                return Some(Self::of_words(words));
            }
            Value::Array(items) => {
                let named = items.iter().map(|it| Some((item_key(it)?.to_owned(), it.clone())));
                named.collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(Self { by_key, are_words: false })
    }

    /// A flag that is repeated is one part, and so are the words before the first.
    fn of_words(words: &[Value]) -> Self {
        let mut by_key: Vec<(String, Vec<Value>)> = Vec::new();
        for flag in flags(words) {
            let name = flag.first().map(text).filter(|word| word.starts_with('-'));
            let name = name.and_then(|word| word.split('=').next()).unwrap_or_default();
            match by_key.iter_mut().find(|(key, _)| key == name) {
                Some((_, words)) => words.extend_from_slice(flag),
                None => by_key.push((name.to_owned(), flag.to_vec())),
            }
        }
        let by_key = by_key.into_iter().map(|(key, words)| (key, words.into())).collect();
        Self { by_key, are_words: true }
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.by_key.iter().map(|(key, _)| key.as_str())
    }

    fn get(&self, wanted: &str) -> &Value {
        self.by_key.iter().find(|(key, _)| key == wanted).map_or(&Value::Null, |(_, part)| part)
    }
}
