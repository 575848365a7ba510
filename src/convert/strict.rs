//! Up to 1.34 the kubelet validates a static pod as if no feature gate were on, and ignores the whole
//! manifest for a value that the apiserver accepted. This can go when 1.34 is no longer supported.

use serde_json::Value;

use super::NoteKind::{Dropped, Warning};
use super::{Converter, is_dns_label, set_list, take};
use crate::model::pod::{containers_by_field, items, text};

impl Converter<'_, '_> {
    pub(super) fn drop_gated_values(&mut self, spec: &mut Value) {
        if let Some(config) = spec.get_mut("dnsConfig").filter(|config| config.is_object()) {
            let is_strict = |domain: &Value| {
                let domain = text(domain);
                domain.strip_suffix('.').unwrap_or(domain).split('.').all(is_dns_label)
            };
            let (kept, relaxed): (Vec<_>, Vec<_>) =
                items(&config["searches"]).cloned().partition(is_strict);
            for domain in relaxed {
                let why = format!("{domain} is left out, because a static pod may not search it");
                self.note(Warning, "spec.dnsConfig.searches", why);
            }
            set_list(config, "searches", kept);
        }
        for (field, container) in containers_by_field(spec) {
            // Only a sidecar's is gated.
            if take(container, "resizePolicy").is_some() {
                self.note(Dropped, format!("{field}.resizePolicy"), "a static pod is not resized");
            }
            for hook in ["postStart", "preStop"] {
                if container["lifecycle"][hook]["sleep"]["seconds"] == 0 {
                    take(&mut container["lifecycle"], hook);
                    let why = "it does nothing, and a static pod may not sleep for no time";
                    self.note(Dropped, format!("{field}.lifecycle.{hook}"), why);
                }
            }
        }
    }
}

/// Whether a static pod may give a variable this name.
pub(super) fn is_strict_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name != "."
        && !name.starts_with("..")
}
