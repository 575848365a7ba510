//! Asks one apiserver directly, with the daemon's credential, whether it serves.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::credentials::client;
use super::link::{Link, Look};
use super::request::{Failure, within};
use crate::model::ProbeResult;

/// Every apiserver's certificate has this name, whatever its address.
const SERVER_NAME: &str = "kubernetes.default.svc";
const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Caller(pub(super) Rc<Link>);

impl Caller {
    /// The first address that answers counts. With no valid credential, nothing is held against it.
    pub(crate) async fn ask(&self, addresses: &[SocketAddr]) -> ProbeResult {
        let expires = self.0.connection.borrow().as_ref().map(|(_, connection)| connection.expires);
        if expires.is_none_or(|expires| expires.is_some_and(|at| at < Timestamp::now())) {
            return ProbeResult::Passes;
        }
        for address in addresses {
            // A caller whose certificate is ignored may read the first, but not the second.
            match get(&self.0, *address, &["/readyz", "/api"]).await.map_err(|failure| failure.code)
            {
                Ok(()) => return ProbeResult::Passes,
                Err(Some(401)) => return ProbeResult::RejectsCredential,
                Err(Some(500..)) => return ProbeResult::Fails,
                Err(_) => {}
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
    let unusable = || Failure::other("there is no usable kubeconfig");
    let mut config = link.config().ok_or_else(unusable)?;
    config.cluster_url = format!("https://{address}").parse().map_err(|_| unusable())?;
    (config.tls_server_name, config.proxy_url) = (Some(SERVER_NAME.to_owned()), None);
    let client = client(config).map_err(|_| unusable())?;
    for path in paths {
        let request = http::Request::get(*path).body(Vec::new()).map_err(|_| unusable())?;
        within(DEADLINE, client.request_text(request)).await?;
    }
    Ok(())
}
