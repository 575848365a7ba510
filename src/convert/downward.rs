//! The downward API, as the parent saw it. Left to the kubelet, it would describe the checkpoint.

use std::fmt::Write as _;

use serde_json::Value;

use super::{Converter, members, quantity};
use crate::model::pod;
use crate::model::pod::text;

pub(super) enum Answer {
    Frozen(String),
    ParentName,
    ParentUid,
    /// The kubelet gives the checkpoint the same answer, or a fresher one.
    Kubelet,
}

impl Converter<'_, '_> {
    /// Answers the `fieldRef` or `resourceFieldRef` in `source`. `container` is the one that asks.
    pub(super) fn downward(
        &mut self,
        field: &str,
        source: &Value,
        container: &str,
    ) -> Option<Answer> {
        self.has_room().then_some(())?;
        let answer = match (&source["fieldRef"], &source["resourceFieldRef"]) {
            (Value::Null, Value::Null) => Err("this kind of source is unknown; use another".into()),
            (Value::Null, selector) => resource(self.parent, selector, container),
            (selector, _) => pod_field(self.parent, text(&selector["fieldPath"])),
        };
        let answer = answer.map_err(|why| self.refuse(field, why)).ok()?;
        let size = if let Answer::Frozen(value) = &answer { value.len() } else { 0 };
        self.may_copy(field, size).then_some(answer)
    }
}

fn pod_field(parent: &Value, path: &str) -> Result<Answer, String> {
    let metadata = &parent["metadata"];
    let subscript = path.strip_suffix("']").and_then(|path| path.split_once("['"));
    Ok(Answer::Frozen(match (path, subscript) {
        ("metadata.name", _) => return Ok(Answer::ParentName),
        ("metadata.uid", _) => return Ok(Answer::ParentUid),
        (
            "spec.nodeName" | "status.hostIP" | "status.hostIPs" | "status.podIP" | "status.podIPs",
            _,
        ) => return Ok(Answer::Kubelet),
        ("metadata.namespace", _) => pod::namespace(parent).to_owned(),
        ("spec.serviceAccountName", _) => pod::service_account(parent).to_owned(),
        ("metadata.labels", _) => listing(&metadata["labels"]),
        ("metadata.annotations", _) => listing(&metadata["annotations"]),
        (_, Some(("metadata.labels", key))) => text(&metadata["labels"][key]).to_owned(),
        (_, Some(("metadata.annotations", key))) => text(&metadata["annotations"][key]).to_owned(),
        _ => return Err(format!("the field path {path:?} is unknown; use another")),
    }))
}

/// A checkpoint keeps its limits, and a missing one is the node's, which only the kubelet knows.
fn resource(parent: &Value, selector: &Value, asking: &str) -> Result<Answer, String> {
    let Some(name) = text(&selector["resource"]).strip_prefix("requests.") else {
        return Ok(Answer::Kubelet);
    };
    let wanted =
        selector["containerName"].as_str().filter(|name| !name.is_empty()).unwrap_or(asking);
    let container = pod::containers(parent)
        .find(|container| container["name"] == wanted)
        .ok_or_else(|| format!("there is no container {wanted:?}; correct containerName"))?;
    let resources = &container["resources"];
    let amount = resources["requests"].get(name).or(resources["limits"].get(name));

    // The kubelet counts CPU in thousandths and the rest in whole units, each rounded up.
    let unit = if name == "cpu" { 1 } else { 1000 };
    let units = |quantity: Option<&Value>| match quantity {
        None => Ok(0),
        Some(quantity) => quantity::thousandths(quantity)
            .map(|thousandths| thousandths.div_ceil(unit))
            .ok_or_else(|| format!("{quantity} is not a quantity such as 64Mi")),
    };
    let divisor = match units(selector.get("divisor"))? {
        0 => 1000 / unit,
        divisor => divisor,
    };
    Ok(Answer::Frozen(units(amount)?.div_ceil(divisor).to_string()))
}

/// The kubelet's `key="value"` lines, less what differs between two pods of one template.
fn listing(map: &Value) -> String {
    let lines = members(map).filter(|(key, _)| !differs_by_pod(key));
    lines
        .map(|(key, value)| format!("{key}={}", go_quoted(text(value))))
        .collect::<Vec<_>>()
        .join("\n")
}

fn differs_by_pod(key: &str) -> bool {
    const PREFIXES: [&str; 14] = [
        "controller-revision-hash",
        "pod-template-generation",
        "pod-template-hash",
        "cni.projectcalico.org/containerID",
        "cni.projectcalico.org/podIP",
        "controller.kubernetes.io/pod-deletion-cost",
        "k8s.ovn.org/",
        "k8s.v1.cni.cncf.io/network-status",
        "k8s.v1.cni.cncf.io/networks-status",
        "kubectl.kubernetes.io/last-applied-configuration",
        "kubernetes.io/config.",
        "ovn.kubernetes.io/",
        "pod-checkpointer/status",
        "vpc.amazonaws.com/",
    ];
    PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// Go's `%q`.
fn go_quoted(value: &str) -> String {
    let mut quoted = String::from('"');
    for c in value.chars() {
        let named = "\x07\x08\x0c\n\r\t\x0b\"\\".chars().zip("abfnrtv\"\\".chars());
        // Rust escapes what Go does, and combining marks too unless something precedes them.
        let is_printable = || !c.is_whitespace() && format!("a{c}").escape_debug().count() == 2;
        let _infallible = match (named.into_iter().find(|(raw, _)| *raw == c), u32::from(c)) {
            (Some((_, letter)), _) => write!(quoted, "\\{letter}"),
            (None, 0x20..0x7f) => write!(quoted, "{c}"),
            (None, code @ ..0x80) => write!(quoted, "\\x{code:02x}"),
            _ if is_printable() => write!(quoted, "{c}"),
            (None, code @ ..0x1_0000) => write!(quoted, "\\u{code:04x}"),
            (None, code) => write!(quoted, "\\U{code:08x}"),
        };
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_as_go_does() {
        assert_eq!(go_quoted("a \"b\" 'c'\\\n\t\x07"), r#""a \"b\" 'c'\\\n\t\a""#);
        assert_eq!(
            go_quoted("\x01\x7f\u{a0}\u{200b}\u{e0001}"),
            r#""\x01\x7f\u00a0\u200b\U000e0001""#
        );
        assert_eq!(go_quoted("é☺e\u{301}"), "\"é☺e\u{301}\"");
    }
}
