//! What a Node says of its kubelet.

use serde_json::Value;

use crate::convert::thousandths;
use crate::model::pod::{condition, text};

/// From this minor version on, an image that was pulled with a secret is kept from pods without it.
const GUARDS_PULLED_IMAGES: u32 = 35;
/// A part of the Ready condition's message, and the only sign. See `pkg/kubelet/nodeshutdown`.
const SHUTTING_DOWN: &str = "node is shutting down";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kubelet {
    pub(crate) max_pods: Option<usize>,
    /// Allocatable, in thousandths of a core.
    pub(crate) cpu: Option<u128>,
    pub(crate) shares_pulled_images: bool,
    pub(crate) is_shutting_down: bool,
}

impl Kubelet {
    pub(crate) fn of(node: &Value) -> Self {
        let max_pods = thousandths(&node["status"]["allocatable"]["pods"]);
        let version = text(&node["status"]["nodeInfo"]["kubeletVersion"]).strip_prefix("v1.");
        let minor = version.and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
        Self {
            max_pods: max_pods.and_then(|thousandths| (thousandths / 1000).try_into().ok()),
            cpu: thousandths(&node["status"]["allocatable"]["cpu"]),
            shares_pulled_images: minor.is_some_and(|minor| minor < GUARDS_PULLED_IMAGES),
            is_shutting_down: text(&condition(node, "Ready")["message"]).contains(SHUTTING_DOWN),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Kubelet;

    #[test]
    fn only_a_kubelet_known_to_be_older_shares_pulled_images() {
        for (version, shares) in [("v1.34.3+k3s1", true), ("v1.35.0", false), ("", false)] {
            let status = json!({"allocatable": {"pods": "1k", "cpu": "2"}, "nodeInfo": {"kubeletVersion": version}});
            let expected = Kubelet {
                max_pods: Some(1000),
                cpu: Some(2000),
                shares_pulled_images: shares,
                is_shutting_down: false,
            };
            assert_eq!(Kubelet::of(&json!({"status": status})), expected);
        }
    }

    #[test]
    fn a_shutdown_is_told_from_other_reasons_not_to_be_ready() {
        for (message, expected) in [
            ("node is shutting down", true),
            ("[container runtime is down, node is shutting down]", true),
            ("container runtime is down", false),
        ] {
            let ready = json!({"type": "Ready", "status": "False", "message": message});
            let node = json!({"status": {"conditions": [ready]}});
            assert_eq!(Kubelet::of(&node).is_shutting_down, expected, "{message}");
        }
    }
}
