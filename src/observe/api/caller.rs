//! Asks one apiserver directly, with the daemon's credential, whether it serves.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::credentials::{client, server};
use super::link::{Link, Look};
use super::request::{Failure, within};
use crate::model::ProbeResult;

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
    pub(crate) async fn ask(&self, addresses: &[SocketAddr]) -> ProbeResult {
        let is_kubelet = match &*self.0.connection.borrow() {
            Some((_, it)) if it.expires.is_none_or(|at| at >= Timestamp::now()) => {
                it.is_kubelet_certificate
            }
            _ => return ProbeResult::Passes,
        };
        let paths = ["/readyz", if is_kubelet { FOR_A_KUBELET } else { FOR_ANYONE }];
        for address in addresses {
            let Err(failure) = get(&self.0, *address, &paths).await else {
                return ProbeResult::Passes;
            };
            match failure.code {
                Some(401) => return ProbeResult::RejectsCredential,
                Some(403) if is_kubelet => return ProbeResult::RejectsCredential,
                None if is_kubelet && failure.is_untrusted() => {
                    return ProbeResult::RejectsCredential;
                }
                Some(500..) => return ProbeResult::Fails,
                _ => {}
            }
        }
        // A proxy may hold the certificate that we trust, or a role may forbid these paths. Neither
        // is a fault while the daemon's usual requests succeed.
        let is_served = matches!(*self.0.look.borrow(), Look::Found { .. } | Look::NoSuchNode);
        if is_served { ProbeResult::Passes } else { ProbeResult::Fails }
    }
}

/// On a connection of its own, since an old one may lead to an apiserver that is leaving.
pub(super) async fn get(link: &Link, address: SocketAddr, paths: &[&str]) -> Result<(), Failure> {
    let mut config = link.config().ok_or_else(unusable)?;
    let usual_name = config.tls_server_name.take().unwrap_or_else(|| server(&config).0);
    config.cluster_url = format!("https://{address}").parse().map_err(|_| unusable())?;
    match get_as(SERVER_NAME, config.clone(), paths).await {
        // It may have another certificate for the name that its clients use.
        Err(failure) if failure.is_untrusted() => get_as(&usual_name, config, paths).await,
        outcome => outcome,
    }
}

async fn get_as(name: &str, mut config: kube::Config, paths: &[&str]) -> Result<(), Failure> {
    (config.tls_server_name, config.proxy_url) = (Some(name.to_owned()), None);
    let client = client(config).map_err(|_| unusable())?;
    for path in paths {
        let request = http::Request::get(*path).body(Vec::new()).map_err(|_| unusable())?;
        within(DEADLINE, client.request_text(request)).await?;
    }
    Ok(())
}

fn unusable() -> Failure {
    Failure::other("there is no usable kubeconfig")
}
