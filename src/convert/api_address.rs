//! Where an in-cluster client finds the API on a cold boot, when there is no Service address.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::Converter;
use super::NoteKind::{Rewritten, Warning};
use super::env::{Source, Variable};
use crate::model::pod::{items, text};

/// Where in-cluster clients look for their credential.
pub(crate) const SERVICE_ACCOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

const HOST: &str = "KUBERNETES_SERVICE_HOST";
const PORT: &str = "KUBERNETES_SERVICE_PORT";
/// The `kubernetes` Service's port, which is what a parent that sets only the host has.
const SERVICE_PORT: u16 = 443;

pub(crate) fn is_api_client(container: &Value) -> bool {
    items(&container["volumeMounts"])
        .any(|mount| text(&mount["mountPath"]).starts_with(SERVICE_ACCOUNT_PATH))
}

impl Converter<'_, '_> {
    /// Those of the two variables that the container's `own` do not set.
    pub(super) fn api_address(
        &mut self,
        field: &str,
        container: &Value,
        own: &[Variable],
    ) -> Vec<Variable> {
        let is_set = |name: &str| own.iter().any(|variable| variable.name == name);
        let is_client = is_api_client(container);
        let field = format!("{field}.env[{HOST}]");
        let (host, port) = match self.context.api_server {
            _ if is_set(HOST) => (None, SERVICE_PORT),
            Some((host, port)) => {
                self.note(Rewritten, field, "an address that answers without kube-proxy");
                (Some(self.api_host(host, is_client)), port)
            }
            None => {
                if is_client {
                    self.note(
                        Warning,
                        field,
                        "the API's address is not known, so a cold boot has none",
                    );
                }
                return Vec::new();
            }
        };
        let port = (!is_set(PORT)).then(|| Source::Plain(port.to_string()));
        let sources = [(HOST, host), (PORT, port)].into_iter();
        sources
            .filter_map(|(name, source)| Some(Variable { name: name.into(), source: source? }))
            .collect()
    }

    fn api_host(&self, host: &str, is_client: bool) -> Source {
        // Clients add the brackets of an IPv6 address themselves.
        let host = host.trim_matches(['[', ']']);
        let address = host.parse::<IpAddr>().ok();
        let is_loopback = host == "localhost" || address.is_some_and(|ip| ip.is_loopback());
        let is_this_node =
            address.is_some() && address == text(&self.parent["status"]["hostIP"]).parse().ok();
        // Under an external cloud provider a node can have no address until the API is back, and the
        // kubelet then starts no container that asks for it. What brings the API back must not ask.
        let may_ask = is_client && !self.draft.snapshot.role.is_apiserver();
        if (is_this_node && may_ask) || (is_loopback && self.parent["spec"]["hostNetwork"] != true)
        {
            Source::Kubelet(json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "status.hostIP"}}))
        } else {
            Source::Plain(host.to_owned())
        }
    }
}
