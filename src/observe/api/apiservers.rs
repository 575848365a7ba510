//! Asks each apiserver behind the `kubernetes` Service whether it serves.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Endpoints;
use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};

use super::caller;
use super::credentials::{Credentials, server};
use super::evidence::{DEADLINE, Latest, POLL};
use super::link::Link;
use super::request::within;
use crate::model::{DoneBy, Evidence};
use crate::observe::address::is_local;

pub(super) const NAMESPACE: &str = "default";
pub(super) const SERVICE: &str = "kubernetes";
/// A load balancer takes a while to notice a stopped apiserver, and the others are asked directly
/// meanwhile. After 40 s with no API the Node would be NotReady.
const REMEMBERED_FOR: Duration = Duration::from_secs(20);
/// Each round replaces the last one's evidence, unless it is stuck for this long.
const LASTS: Duration = Duration::from_secs(15);

pub(super) async fn follow(link: &Link, latest: &Latest) {
    let (mut listed, mut apiservers) = (Instant::now(), Vec::new());
    loop {
        let (after, list) = (Instant::now(), list(link).await);
        let api_answers = list.is_some();
        if let Some(list) = list {
            (listed, apiservers) = (after, list);
        }
        let needs_own = needs_own_apiserver(link, &apiservers).await;
        let others = apiservers.iter().filter(|_| !needs_own && listed.elapsed() < REMEMBERED_FOR);
        let answers =
            join_all(others.map(|address| caller::get(link, (*address, None), &["/readyz"]))).await;
        let serving = answers.into_iter().flatten().count();
        let done_by = match serving {
            _ if needs_own => DoneBy::MustBeThisNode,
            // Any one address may lead to this node, through NAT for one.
            0 | 1 => DoneBy::Any,
            2.. => DoneBy::AnotherNode,
        };
        latest.set((api_answers || serving > 0).then_some((Evidence { after, done_by }, LASTS)));
        sleep(POLL).await;
    }
}

/// `None` if the API does not answer. A refusal is an answer, with no address in it.
async fn list(link: &Link) -> Option<Vec<SocketAddr>> {
    let client = link.session.borrow().clone()?;
    let endpoints = kube::Api::<Endpoints>::namespaced(client, NAMESPACE);
    let subsets = match within(DEADLINE, endpoints.get(SERVICE)).await {
        Ok(endpoints) => endpoints.subsets.unwrap_or_default(),
        Err(failure) => return matches!(failure.code, Some(403 | 404)).then(Vec::new),
    };
    let addresses = subsets.iter().flat_map(|subset| {
        let port = subset.ports.iter().flatten().find_map(|port| port.port.try_into().ok());
        let addresses = subset.addresses.iter().flatten();
        addresses.filter_map(move |address| Some(SocketAddr::new(address.ip.parse().ok()?, port?)))
    });
    Some(addresses.collect())
}

/// Since 1.33 kubeadm points a master's kubelet at its own apiserver, and then no other is of use
/// to this node. The daemon may have a kubeconfig of its own that does the same.
async fn needs_own_apiserver(link: &Link, apiservers: &[SocketAddr]) -> bool {
    let kubelets = async { Credentials::read(None).ok()?.config().await.ok() };
    let servers = kubelets.await.into_iter().chain(link.config()).map(|config| server(&config));
    let answers = join_all(servers.map(|server| may_be_own_apiserver(server, apiservers))).await;
    answers.contains(&true)
}

/// A proxy on this node has another port. A floating address leads here while this node holds it.
async fn may_be_own_apiserver(server: (String, u16), apiservers: &[SocketAddr]) -> bool {
    if !apiservers.is_empty() && apiservers.iter().all(|other| other.port() != server.1) {
        return false;
    }
    let Ok(Ok(mut addresses)) = timeout(DEADLINE, lookup_host(server)).await else { return true };
    addresses.all(|address| is_local(address.ip()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_this_nodes_apiserver_by_its_address_and_port() {
        let listed = ["192.0.2.11:6443".parse().unwrap()];
        for (host, port, apiservers, expected) in [
            ("127.0.0.1", 6443, &listed[..], true),
            ("127.0.0.1", 8443, &listed, false),
            ("127.0.0.1", 8443, &[], true),
            ("192.0.2.12", 6443, &listed, false),
        ] {
            let is_own = async { Ok(may_be_own_apiserver((host.into(), port), apiservers).await) };
            assert_eq!(crate::observe::task::block_on(is_own).unwrap(), expected, "{host}:{port}");
        }
    }
}
