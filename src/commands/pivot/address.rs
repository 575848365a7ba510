//! The node's address in a pod: literal in a static one, and a reference in a DaemonSet's.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::edit::{for_each_action, remove, retain};
use crate::model::pod::{self, items, items_mut, text};

const VARIABLE: &str = "HOST_IP";
const REFERENCE: &str = "$(HOST_IP)";
const FIELD: &str = "status.hostIP";

/// Makes a container right for any node.
pub(super) fn generalise(container: &mut Value, address: IpAddr) {
    let address = address.to_string();
    // With no host, a probe goes to the pod's address.
    for_each_action(container, |action| {
        if action["host"] == address {
            remove(action, "host");
        }
    });
    let mut env: Vec<Value> = items(&container["env"]).cloned().collect();
    // With a variable of this name that means something else, the flags stay this node's.
    if env.iter().any(|variable| variable["name"] == VARIABLE && !is_ours(variable)) {
        return;
    }
    // A list such as that of etcd's members is the same on every node.
    let is_needed = rewrite_words(container, |word| {
        if word.contains(',') { word.to_owned() } else { replace_address(word, &address) }
    });
    if is_needed && !env.iter().any(is_ours) {
        let from = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": FIELD}});
        env.push(json!({"name": VARIABLE, "valueFrom": from}));
        container["env"] = env.into();
    }
}

/// Makes a container of a pod on the host's network say what it means on this node.
pub(super) fn localise(container: &mut Value, address: IpAddr) {
    let address = address.to_string();
    for_each_action(container, |action| {
        if text(&action["host"]).is_empty() {
            action["host"] = address.as_str().into();
        }
    });
    if !items(&container["env"]).any(is_ours) {
        return;
    }
    // `$$` is an escaped dollar, and starts no reference.
    let resolved = rewrite_words(container, |word| {
        let parts = word.split("$$").map(|part| part.replace(REFERENCE, &address));
        parts.collect::<Vec<_>>().join("$$")
    });
    let mut without = container.clone();
    retain(&mut without, "env", |variable| !is_ours(variable));
    if resolved && !without.to_string().contains(VARIABLE) {
        *container = without;
    }
}

/// The address that an apiserver's pod would give to clients on the node that has this one.
pub(super) fn advertised(pod: &Value, address: Option<IpAddr>) -> Option<String> {
    let own = address.map(|address| address.to_string());
    let flag = pod::containers(pod).find_map(|it| pod::flag(it, "advertise-address"));
    flag.filter(|flag| *flag != REFERENCE).map(str::to_owned).or(own)
}

fn is_ours(variable: &Value) -> bool {
    variable["name"] == VARIABLE && variable["valueFrom"]["fieldRef"]["fieldPath"] == FIELD
}

/// Leaves alone a longer address, a host name, a network and a path that only contain this one.
fn replace_address(word: &str, address: &str) -> String {
    let is_v6 = address.contains(':');
    let continues = |c: char| c.is_alphanumeric() || ".-_".contains(c) || (is_v6 && c == ':');
    let (mut replaced, mut copied) = (String::new(), 0);
    for (start, _) in word.match_indices(address) {
        let (before, after) = (&word[..start], &word[start + address.len()..]);
        let in_path = (before.ends_with('/') || after.starts_with('/')) && !before.ends_with("://");
        if !before.ends_with(continues) && !after.starts_with(continues) && !in_path {
            replaced.extend([&word[copied..start], REFERENCE]);
            copied = start + address.len();
        }
    }
    replaced + &word[copied..]
}

/// Returns whether any word changed.
fn rewrite_words(container: &mut Value, rewrite: impl Fn(&str) -> String) -> bool {
    let mut changed = false;
    for field in ["command", "args"] {
        for word in items_mut(container, field) {
            let new = rewrite(text(word));
            changed |= new != text(word);
            *word = new.into();
        }
    }
    changed
}
