//! Asks one apiserver directly, with the daemon's credential, whether it serves.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::jiff::Timestamp;
use kube::client::ConfigExt;
use tower::{BoxError, ServiceBuilder, service_fn};

use super::credentials::{server, trim_token};
use super::link::{Link, Look};
use super::request::{Failure, within};
use crate::model::ProbeResult;
use crate::observe::listeners;

/// An apiserver's usual certificate has this name, whatever its address.
const SERVER_NAME: &str = "kubernetes.default.svc";
/// Anyone who is authenticated may read this.
const FOR_ANYONE: &str = "/api";
/// A kubelet may read this under any node's name, and runs no pod until it can.
const FOR_A_KUBELET: &str = "/api/v1/namespaces/default/services/kubernetes";
const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Caller(pub(super) Rc<Link>);

impl Caller {
    /// The first address that answers counts. With no valid credential, nothing is held against it.
    pub(crate) async fn ask(
        &self,
        addresses: &[SocketAddr],
        listener: Option<usize>,
    ) -> ProbeResult {
        let is_kubelet = match &*self.0.connection.borrow() {
            Some((_, it)) if it.expires.is_none_or(|at| at >= Timestamp::now()) => {
                it.is_kubelet_certificate
            }
            _ => return ProbeResult::Passes,
        };
        let paths = ["/readyz", if is_kubelet { FOR_A_KUBELET } else { FOR_ANYONE }];
        let mut is_answered = false;
        for address in addresses {
            let Err(failure) = get(&self.0, (*address, listener), &paths).await else {
                return ProbeResult::Passes;
            };
            match failure.code {
                Some(401) => return ProbeResult::RejectsCredential,
                Some(403) if is_kubelet => return ProbeResult::RejectsCredential,
                None if is_kubelet && failure.is_untrusted() => {
                    return ProbeResult::RejectsCredential;
                }
                Some(500..) => return ProbeResult::NotReady,
                _ => is_answered |= failure.code.is_some() || failure.is_untrusted(),
            }
        }
        // A proxy may hold the certificate that we trust, or a role may forbid these paths. Neither
        // is a fault while the daemon's usual requests succeed.
        let is_served = matches!(*self.0.look.borrow(), Look::Found { .. } | Look::NoSuchNode);
        // On a shared port those may go to another process, so this one must at least answer.
        if is_served && (is_answered || listener.is_none()) {
            ProbeResult::Passes
        } else {
            ProbeResult::Fails
        }
    }
}

/// An address, with a listener's index if it is shared.
type Target = (SocketAddr, Option<usize>);

/// On a connection of its own, since an old one may lead to an apiserver that is leaving.
pub(super) async fn get(link: &Link, target: Target, paths: &[&str]) -> Result<(), Failure> {
    let mut config = link.config().ok_or_else(unusable)?;
    let usual_name = config.tls_server_name.take().unwrap_or_else(|| server(&config).0);
    config.cluster_url = format!("https://{}", target.0).parse().map_err(|_| unusable())?;
    let get_as = async |name: &str| {
        let mut config = config.clone();
        config.tls_server_name = Some(name.to_owned());
        let client = client(config, target).map_err(|_| unusable())?;
        for path in paths {
            let request = http::Request::get(*path).body(Vec::new()).map_err(|_| unusable())?;
            within(DEADLINE, client.request_text(request)).await?;
        }
        Ok::<(), Failure>(())
    };
    match get_as(SERVER_NAME).await {
        // It may have another certificate for the name that its clients use.
        Err(failure) if failure.is_untrusted() => get_as(&usual_name).await,
        outcome => outcome,
    }
}

/// kube's own would use a proxy, and cannot pick a listener.
fn client(mut config: kube::Config, (address, listener): Target) -> Result<kube::Client> {
    trim_token(&mut config)?;
    let connector = service_fn(move |_| {
        Box::pin(async move { listeners::connect(address, listener).await.map(TokioIo::new) })
    });
    let connector = config.rustls_https_connector_with_connector(connector)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(kube::Client::new(service, config.default_namespace))
}

fn unusable() -> Failure {
    Failure::other("there is no usable kubeconfig")
}
