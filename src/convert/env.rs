//! A container's variables, in the order in which the kubelet defines them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::NoteKind::Rewritten;
use super::container::PROBES;
use super::downward::Answer;
use super::expansion::{self, escape};
use super::objects::{Purpose, Selector};
use super::strict::is_strict_name;
use super::{Converter, ObjectKind, set_list, take};
use crate::model::keys;
use crate::model::pod::{items, text};

/// One definition. A later one of the same name wins, and may refer to this one.
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) source: Source,
}

pub(super) enum Source {
    /// The pod's own `value`, which is expanded.
    Template(String),
    /// Taken as it is.
    Plain(String),
    Secret(Vec<u8>),
    /// A `valueFrom` that a kubelet resolves with no API.
    Kubelet(Value),
}

impl Converter<'_, '_> {
    pub(super) fn environment(&mut self, field: &str, container: &mut Value) {
        let mut own = self.imported_variables(field, container);
        own.extend(
            items(&container["env"]).filter_map(|entry| self.variable(field, container, entry)),
        );
        for variable in &own {
            self.check(field, variable);
        }
        let mut variables = self.api_address(field, container, &own);
        variables.extend(own);

        let parents_env = take(container, "env").unwrap_or_default();
        take(container, "envFrom");
        let (mut env, hidden) = publish(&variables);
        let needs_launcher = env.len() < variables.len();
        if needs_launcher {
            self.refuse_hidden_sub_paths(field, container, &hidden);
        }
        for probe in PROBES {
            let Some(Value::Array(words)) = container.pointer_mut(&format!("{probe}/exec/command"))
            else {
                continue;
            };
            let field = format!("{field}{}.exec.command", probe.replace('/', "."));
            let command = |env| probe_command(words.iter().map(text), env);
            let Some(meant) = command(items(&parents_env).as_slice()) else {
                self.refuse(&field, "it expands to over 2 MiB, which no process can be given");
                continue;
            };
            let unescaped = command(&env).filter(|_| !needs_launcher).unwrap_or_default();
            for (index, (word, meant)) in words.iter_mut().zip(meant).enumerate() {
                if unescaped.get(index) != Some(&meant) && self.may_copy(&field, meant.len()) {
                    *word = escape(&meant).into();
                }
            }
        }
        if needs_launcher {
            self.launch(field, container, &variables, &mut env);
        }
        set_list(container, "env", env);
    }

    fn imported_variables(&mut self, field: &str, container: &Value) -> Vec<Variable> {
        let mut imported = BTreeMap::new();
        for (index, entry) in items(&container["envFrom"]).enumerate() {
            let field = format!("{field}.envFrom[{index}]");
            let Some(selector) = Selector::within(entry) else {
                self.refuse(&field, "this kind of source is unknown; use a ConfigMap or a Secret");
                continue;
            };
            let Some(data) = self.data(&field, selector, Purpose::Variables) else { continue };
            for key in data.keys() {
                if let Some(value) = self.value(&field, &data, key) {
                    let name = format!("{}{key}", text(&entry["prefix"]));
                    imported.insert(name, Source::of(selector.kind, value));
                }
            }
            self.note_copied(field, selector);
        }
        imported.into_iter().map(|(name, source)| Variable { name, source }).collect()
    }

    fn variable(&mut self, field: &str, container: &Value, entry: &Value) -> Option<Variable> {
        let name = text(&entry["name"]).to_owned();
        let field = format!("{field}.env[{name}]");
        let from = &entry["valueFrom"];
        let source = if from.is_null() || !text(&entry["value"]).is_empty() {
            Source::Template(text(&entry["value"]).to_owned())
        } else if let Some(selector) = Selector::within(from) {
            let data = self.data(&field, selector, Purpose::Variables)?;
            let value = self.value(&field, &data, text(&selector.fields["key"]))?;
            self.note_copied(field, selector);
            Source::of(selector.kind, value)
        } else if from["fileKeyRef"].is_object() {
            Source::Kubelet(from.clone())
        } else {
            let annotation = |key: &str| {
                let path = format!("metadata.annotations['{key}']");
                Source::Kubelet(json!({"fieldRef": {"apiVersion": "v1", "fieldPath": path}}))
            };
            let source = match self.downward(&field, from, text(&container["name"]))? {
                Answer::Kubelet => {
                    return Some(Variable { name, source: Source::Kubelet(from.clone()) });
                }
                Answer::Frozen(value) => Source::Plain(value),
                Answer::ParentName => annotation(keys::CHECKPOINT_OF),
                Answer::ParentUid => annotation(keys::PARENT_UID),
            };
            self.note(Rewritten, field, "it holds the parent's value, not the checkpoint's");
            source
        };
        Some(Variable { name, source })
    }

    fn note_copied(&mut self, field: String, selector: Selector<'_>) {
        let is_public = selector.kind == ObjectKind::ConfigMap;
        let place = if is_public { "the manifest" } else { "a file that the launcher reads" };
        let object = selector.object(self.parent);
        self.note(Rewritten, field, format!("copied from {object} into {place}"));
    }

    fn check(&mut self, field: &str, Variable { name, source }: &Variable) {
        let holds_nul = match source {
            Source::Template(value) | Source::Plain(value) => value.contains('\0'),
            Source::Secret(value) => value.contains(&0),
            Source::Kubelet(_) => false,
        };
        let field = format!("{field}.env[{name}]");
        if name.is_empty() || name.contains(['=', '\0']) {
            self.refuse(&field, "no variable can have this name; rename it");
        } else if holds_nul {
            self.refuse(&field, "no variable can hold a NUL byte; mount the value as a file");
        }
    }

    fn refuse_hidden_sub_paths(&mut self, field: &str, container: &Value, hidden: &BTreeSet<&str>) {
        for mount in items(&container["volumeMounts"]) {
            let mut names = expansion::references(text(&mount["subPathExpr"]));
            if let Some(name) = names.find(|name| hidden.contains(name)) {
                self.refuse(
                    &format!("{field}.volumeMounts[{}].subPathExpr", text(&mount["name"])),
                    format!(
                        "{name} cannot be in the manifest, where the kubelet needs it; use subPath"
                    ),
                );
            }
        }
    }
}

impl Source {
    fn of(kind: ObjectKind, value: Vec<u8>) -> Self {
        if kind == ObjectKind::ConfigMap {
            Self::Plain(String::from_utf8_lossy(&value).into_owned())
        } else {
            Self::Secret(value)
        }
    }
}

/// The definitions that may stand in a manifest, and the names whose last definition may not.
fn publish(variables: &[Variable]) -> (Vec<Value>, BTreeSet<&str>) {
    let mut env = Vec::new();
    let mut hidden = BTreeSet::new();
    for Variable { name, source } in variables {
        let entry = match source {
            _ if !is_strict_name(name) => None,
            Source::Secret(_) => None,
            Source::Template(value) if expansion::references(value).any(|n| hidden.contains(n)) => {
                None
            }
            Source::Template(value) => Some(json!({"name": name, "value": value})),
            Source::Plain(value) => Some(json!({"name": name, "value": escape(value)})),
            Source::Kubelet(from) => Some(json!({"name": name, "valueFrom": from})),
        };
        match entry {
            Some(entry) => {
                env.push(entry);
                hidden.remove(name.as_str());
            }
            None => drop(hidden.insert(name.as_str())),
        }
    }
    (env, hidden)
}

/// The kubelet expands an exec probe against the raw `value` fields alone (`prober/prober.go`).
/// `None` if no process could be given the result.
pub(crate) fn probe_command<'a>(
    words: impl Iterator<Item = &'a str>,
    env: &[Value],
) -> Option<Vec<String>> {
    let values: BTreeMap<&str, &str> =
        env.iter().map(|entry| (text(&entry["name"]), text(&entry["value"]))).collect();
    let mut room = expansion::LONGEST_COMMAND;
    let expand = |word| {
        let expanded = expansion::expand(word, |name| Some(values.get(name)?.as_bytes()))?;
        room = room.checked_sub(expanded.len())?;
        Some(String::from_utf8_lossy(&expanded).into_owned())
    };
    words.map(expand).collect()
}
