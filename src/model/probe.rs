//! How to ask a container whether it is ready.

use std::time::Duration;

use serde_json::Value;

use super::pod::{self, items, text};
use super::shared_port::ProbedListener;
use super::workload::Component;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Probe {
    pub(crate) action: ProbeAction,
    pub(crate) timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ProbeAction {
    Tcp(Endpoint),
    Http(Endpoint, HttpRequest),
    /// With the name of the service to ask about.
    Grpc(Endpoint, String),
    /// The words may refer to the container's variables.
    Exec {
        command: Vec<String>,
        env: Vec<Value>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Endpoint {
    pub(crate) host: Option<String>,
    pub(crate) port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HttpRequest {
    pub(crate) tls: bool,
    pub(crate) path: String,
    pub(crate) headers: Vec<(String, String)>,
    /// The probe is our own invention, and the server may refuse anonymous callers.
    pub(crate) refusal_passes: bool,
}

/// A probe of one running container.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProbeTarget {
    pub(crate) probe: Probe,
    /// An apiserver must also answer here, to the daemon's credential.
    pub(crate) apiserver: Option<Endpoint>,
    /// The sandbox that has the address, for a pod off the host's network.
    pub(crate) sandbox: Option<String>,
    pub(crate) listener: Option<ProbedListener>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeResult {
    Passes,
    Fails,
    /// It answers a request, and says that it is not ready.
    NotReady,
    /// An apiserver passes its own probe, and keeps refusing the daemon's credential or offering a
    /// certificate that is not trusted.
    RejectsCredential,
}

impl Probe {
    /// The best that it has. One that would be restarted for failing is at least not ready.
    pub(super) fn of(
        container: &Value,
        component: Option<(Component, Endpoint)>,
        can_be_steered: bool,
    ) -> Option<Self> {
        // An apiserver runs on long after it has closed its port, so "it runs" is never enough.
        let apiserver = component.clone().filter(|(it, _)| *it == Component::Apiserver);
        let best = Self::declared(container, "readinessProbe")
            .or_else(|| apiserver.map(Self::for_component))
            .or_else(|| Self::declared(container, "livenessProbe"));
        // Only a request to the shared port can be steered to this very process.
        let Some(component) = component.filter(|_| can_be_steered) else { return best };
        let is_steered = |it: &Self| matches!(it.action, ProbeAction::Http(..));
        best.filter(is_steered).or_else(|| Some(Self::for_component(component)))
    }

    fn declared(container: &Value, field: &str) -> Option<Self> {
        let probe = &container[field];
        let endpoint = |action: &Value| {
            let host = action["host"].as_str().filter(|host| !host.is_empty()).map(str::to_owned);
            Some(Endpoint { host, port: pod::port_number(container, &action["port"])? })
        };
        let action = if let Some(http) = probe.get("httpGet") {
            ProbeAction::Http(endpoint(http)?, HttpRequest::declared(http))
        } else if let Some(tcp) = probe.get("tcpSocket") {
            ProbeAction::Tcp(endpoint(tcp)?)
        } else if let Some(grpc) = probe.get("grpc") {
            ProbeAction::Grpc(endpoint(grpc)?, text(&grpc["service"]).to_owned())
        } else {
            let command = items(&probe.get("exec")?["command"]).map(|word| text(word).to_owned());
            ProbeAction::Exec {
                command: command.collect(),
                env: items(&container["env"]).cloned().collect(),
            }
        };
        let seconds = probe["timeoutSeconds"].as_u64().unwrap_or(1).max(1);
        Some(Self { action, timeout: Duration::from_secs(seconds) })
    }

    fn for_component((component, endpoint): (Component, Endpoint)) -> Self {
        let path = if component == Component::Apiserver { "/readyz" } else { "/healthz" };
        let (path, headers) = (path.to_owned(), Vec::new());
        let request = HttpRequest { tls: true, path, headers, refusal_passes: true };
        Self { action: ProbeAction::Http(endpoint, request), timeout: Duration::from_secs(5) }
    }
}

impl HttpRequest {
    fn declared(http: &Value) -> Self {
        let header =
            |header: &Value| (text(&header["name"]).to_owned(), text(&header["value"]).to_owned());
        Self {
            tls: http["scheme"] == "HTTPS",
            path: format!("/{}", text(&http["path"]).trim_start_matches('/')),
            headers: items(&http["httpHeaders"]).map(header).collect(),
            refusal_passes: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Shape;

    fn action(container: &Value) -> Option<ProbeAction> {
        let mut shape = Shape::of(&json!({"spec": {"containers": [container]}}));
        Some(shape.containers.remove(0).probe?.action)
    }

    fn port_and_path(container: &Value) -> (u16, String) {
        let Some(ProbeAction::Http(endpoint, request)) = action(container) else { panic!() };
        (endpoint.port, request.path)
    }

    #[test]
    fn a_named_port_becomes_its_number() {
        let container = json!({
            "ports": [{"name": "web", "containerPort": 8443}],
            "readinessProbe": {"httpGet": {"port": "web", "path": "ready", "scheme": "HTTPS"}},
        });
        assert_eq!(port_and_path(&container), (8443, "/ready".to_owned()));
    }

    #[test]
    fn readiness_goes_before_an_apiservers_readyz_and_that_before_liveness() {
        assert_eq!(action(&json!({})), None);
        let mut container = json!({"livenessProbe": {"httpGet": {"port": 1, "path": "/livez"}}});
        assert_eq!(port_and_path(&container), (1, "/livez".to_owned()));
        container["command"] = json!(["/bin/kube-apiserver", "--secure-port=443"]);
        assert_eq!(port_and_path(&container), (443, "/readyz".to_owned()));
        container["readinessProbe"] = json!({"exec": {"command": ["true"]}});
        assert!(matches!(action(&container), Some(ProbeAction::Exec { .. })));
        container["args"] = json!(["--permit-port-sharing"]);
        assert!(matches!(action(&container), Some(ProbeAction::Exec { .. })));
        container["livenessProbe"].take();
        assert_eq!(port_and_path(&container), (443, "/readyz".to_owned()));
    }
}
