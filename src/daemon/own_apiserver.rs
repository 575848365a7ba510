//! Where this node's own apiserver answers. The address in the kubelet's kubeconfig may be one that
//! a checkpoint has yet to raise, as kube-vip's does once it has reached the API.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::ParsedCertificate;

use crate::convert;
use crate::convert::input;
use crate::model::{Component, Draft, RevisionId, WorkloadId, component_port, pod};
use crate::observe::mounts::Files;
use crate::store::Store;

/// Reading a revision is dear, so the answer is kept for as long as its source is the same.
#[derive(Default)]
pub(super) struct OwnApiserver {
    /// With the node's address.
    source: Option<(Source, IpAddr)>,
    server: Option<(String, u16)>,
}

#[derive(PartialEq)]
enum Source {
    StaticPod(String),
    Checkpoint(WorkloadId, RevisionId),
}

impl OwnApiserver {
    /// A host and port for a client on the host's network.
    pub(super) fn find(&mut self, store: &Store) -> Option<(String, u16)> {
        let source = Source::find(store).zip(store.header().address);
        if source != self.source {
            self.server =
                source.as_ref().and_then(|(from, node)| server(&from.read(store)?, *node));
            self.source = source;
        }
        self.server.clone()
    }
}

impl Source {
    fn find(store: &Store) -> Option<Self> {
        let mut foreign = store.on_disk().foreign.iter();
        if let Some(manifest) = foreign.find(|m| m.component == Some(Component::Apiserver)) {
            return Some(Self::StaticPod(manifest.file.clone()));
        }
        let mut apiservers = store.records().iter().filter(|(_, r)| r.role.is_apiserver());
        apiservers
            .find_map(|(id, r)| Some(Self::Checkpoint(id.clone(), r.ways_back().next()?.clone())))
    }

    fn read(&self, store: &Store) -> Option<Draft> {
        match self {
            Self::Checkpoint(id, revision) => store.read_draft(id, revision).ok(),
            Self::StaticPod(file) => {
                let bytes = std::fs::read(store.layout().manifests.join(file)).ok()?;
                Some(convert::without_api(&input::first_document(&bytes)?).ok()?.draft)
            }
        }
    }
}

/// Only an address that it listens on, and that its certificate has, is of use to a client.
fn server(draft: &Draft, node: IpAddr) -> Option<(String, u16)> {
    let apiserver = |container| match component_port(container)? {
        (Component::Apiserver, port) => Some((container, port)),
        _ => None,
    };
    let spec = &draft.snapshot.pod;
    let (container, port) = pod::containers(spec)
        .find_map(apiserver)
        .filter(|_| spec["spec"]["hostNetwork"] == true)?;
    let path = Path::new(pod::flag(container, "tls-cert-file")?);
    let der =
        CertificateDer::from_pem_slice(Files::Container { draft, container }.open(path)?.bytes())
            .ok()?;
    let certificate = ParsedCertificate::try_from(&der).ok()?;
    // A flag that is no address refers to a variable, which can only hold the node's.
    let bound = pod::flag(container, "bind-address").map(|flag| flag.parse().unwrap_or(node));
    let is_usable = |address: &IpAddr| {
        bound.is_none_or(|bound| bound.is_unspecified() || bound == *address)
            && rustls::client::verify_server_name(&certificate, &(*address).into()).is_ok()
    };
    let address = [Ipv4Addr::LOCALHOST.into(), node].into_iter().find(is_usable)?;
    Some((address.to_string(), port))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_client_is_sent_only_where_the_apiserver_listens_and_its_certificate_holds() {
        let folder = tempfile::tempdir().unwrap();
        for (names, flag, expected) in [
            ("192.0.2.11 127.0.0.1", "--secure-port=443", Some(("127.0.0.1", 443))),
            ("192.0.2.11 127.0.0.1", "--bind-address=$(HOST_IP)", Some(("192.0.2.11", 6443))),
            ("192.0.2.11", "--bind-address=0.0.0.0", Some(("192.0.2.11", 6443))),
            ("192.0.2.11", "--bind-address=192.0.2.100", None),
            ("192.0.2.100 api.example", "--v=2", None),
        ] {
            let names: Vec<_> = names.split(' ').map(str::to_owned).collect();
            let certificate = rcgen::generate_simple_self_signed(names).unwrap().cert;
            std::fs::write(folder.path().join("tls.crt"), certificate.pem()).unwrap();
            let container = json!({
                "name": "main",
                "image": "apiserver",
                "command": ["kube-apiserver", "--tls-cert-file=/pki/tls.crt", flag],
                "volumeMounts": [{"name": "pki", "mountPath": "/pki"}],
            });
            let volumes = json!([{"name": "pki", "hostPath": {"path": folder.path()}}]);
            let spec = json!({"hostNetwork": true, "containers": [container], "volumes": volumes});
            let pod = json!({"metadata": {"name": "apiserver"}, "spec": spec});
            let found = server(&convert::without_api(&pod).unwrap().draft, [192, 0, 2, 11].into());
            assert_eq!(found.as_ref().map(|(host, port)| (host.as_str(), *port)), expected);
        }
    }
}
