//! A container gives up whatever could get its parent refused, or needs a registry.

use serde_json::Value;

use super::NoteKind::{Dropped, Rewritten, Warning};
use super::{Converter, is_dns_label, members, quantity, take};
use crate::model::pod;
use crate::model::pod::{items, text};

/// As JSON pointers into a container.
pub(super) const PROBES: [&str; 3] = ["/livenessProbe", "/readinessProbe", "/startupProbe"];
pub(super) const HOOKS: [&str; 2] = ["/lifecycle/postStart", "/lifecycle/preStop"];

impl Converter<'_, '_> {
    pub(super) fn container(&mut self, field: &str, container: &mut Value) {
        if !is_dns_label(text(&container["name"])) {
            return self.refuse(field, "the name must be a DNS label");
        }
        if text(&container["image"]).is_empty() {
            self.refuse(&format!("{field}.image"), "a container needs an image");
        }
        self.environment(field, container);
        self.release_ports(field, container);
        self.release_requests(field, container);
        self.prefer_local_image(field, container, "imagePullPolicy");
    }

    /// An absent policy is spelled out too, since it can default to `Always`.
    pub(super) fn prefer_local_image(&mut self, field: &str, holder: &mut Value, policy: &str) {
        if holder[policy] == "Always" {
            let why = "IfNotPresent, because recovery must not wait for a registry";
            self.note(Rewritten, format!("{field}.{policy}"), why);
        }
        if matches!(text(&holder[policy]), "" | "Always") {
            holder[policy] = "IfNotPresent".into();
        }
    }

    fn release_ports(&mut self, field: &str, container: &mut Value) {
        for handler in PROBES.into_iter().chain(HOOKS) {
            for action in ["httpGet", "tcpSocket"] {
                let pointer = format!("{handler}/{action}/port");
                let Some(name @ Value::String(_)) = container.pointer(&pointer) else { continue };
                let field = format!("{field}{}", pointer.replace('/', "."));
                match (pod::port_number(container, name), container.pointer_mut(&pointer)) {
                    (Some(number), Some(port)) => {
                        *port = number.into();
                        self.note(Rewritten, field, "a number, because the named port is dropped");
                    }
                    _ => self.note(Warning, field, "the container declares no port of this name"),
                }
            }
        }
        let Some(ports) = take(container, "ports") else { return };
        let field = format!("{field}.ports");
        let is_forwarded = |port: &Value| port["hostPort"].as_u64().is_some_and(|port| port != 0);
        if self.parent["spec"]["hostNetwork"] != true && items(&ports).any(is_forwarded) {
            let why =
                "the host port stays free for the parent, so it does not reach the checkpoint";
            self.note(Warning, field, why);
        } else {
            self.note(Dropped, field, "a declared port would get the parent refused");
        }
    }

    /// For a container, or for the pod as a whole. Limits stay.
    pub(super) fn release_requests(&mut self, field: &str, holder: &mut Value) {
        let Some(resources) = holder.get_mut("resources") else { return };
        let field = format!("{field}.resources");
        if take(resources, "claims").is_some() {
            let why = "a resource claim is prepared through the API; remove it";
            self.refuse(&format!("{field}.claims"), why);
        }
        let requests = take(resources, "requests").unwrap_or_default();
        let limits = resources["limits"].clone();
        let mut amounts: Vec<_> = members(&limits).chain(members(&requests)).collect();
        amounts.sort_by_key(|(name, _)| *name);
        amounts.dedup();
        for (name, amount) in &amounts {
            let field = format!("{field}[{name}]");
            match quantity::thousandths(amount) {
                None => self.refuse(&field, format!("{amount} is not a quantity such as 64Mi")),
                Some(0) => {}
                Some(_) if matches!(*name, "cpu" | "memory" | "ephemeral-storage") => {}
                Some(_) => self.refuse(
                    &field,
                    "it cannot be overcommitted, so a checkpoint would keep it from its parent; \
                     remove it",
                ),
            }
        }
        // An absent request would default to its limit.
        for (name, _) in members(&limits) {
            resources["requests"][name] = "0".into();
        }
        if !amounts.is_empty() {
            let why = "nothing is requested, so that the parent still fits on the node";
            self.note(Rewritten, format!("{field}.requests"), why);
        }
    }
}
