//! A scheduler or controller manager works while its Lease is renewed. The kubelet's credential may
//! not read that Lease, so the component's own is used.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use serde_json::Value;
use tokio::time::sleep;

use super::backoff::Backoff;
use super::credentials::client;
use super::evidence::{DEADLINE, Latest, POLL};
use super::link::Link;
use super::request::within;
use crate::model::{DoneBy, Draft, Evidence, Role, pod};
use crate::observe::mounts::{Files, kubeconfig};

/// Sees a renewal by comparing two reads, so no two clocks need agree.
#[derive(Default)]
pub(crate) struct Renewals {
    last: Option<(Instant, LeaseSpec)>,
}

impl Renewals {
    /// Takes a read that was sent at `sent`. If it shows a renewal, gives a time before that.
    pub(crate) fn note(&mut self, sent: Instant, lease: &LeaseSpec) -> Option<Instant> {
        let (before, earlier) = self.last.replace((sent, lease.clone()))?;
        // A holder that gives the Lease up writes a new time too.
        let is_held = lease.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
        (is_held && lease.renew_time != earlier.renew_time).then_some(before)
    }
}

pub(super) async fn follow(revision: &Draft, link: &Link, latest: &Latest) {
    let mut renewals = Renewals::default();
    let mut backoff = Backoff::default();
    while link.client().await.is_some() {
        // Made again after every failure, since either kubeconfig may have changed.
        let reader = Reader::new(revision, link);
        while let Some(reader) = &reader
            && let (sent, Some(lease)) = (Instant::now(), reader.read().await)
        {
            if let Some(after) = renewals.note(sent, &lease) {
                let seconds = lease.lease_duration_seconds.unwrap_or_default().unsigned_abs();
                let spec = &revision.snapshot.pod["spec"];
                let done_by = holder(spec, link.local_pods.borrow().as_deref(), &lease);
                let evidence = Evidence { after, done_by };
                latest.set(Some((evidence, Duration::from_secs(seconds.into()))));
            }
            backoff = Backoff::default();
            sleep(POLL).await;
        }
        backoff.sleep().await;
    }
}

/// A holder is named `<hostname>_<UUID>`. A pod's hostname is ours on the host's network, and
/// otherwise the start of its name, unless its spec gives one.
fn holder(spec: &Value, local_pods: Option<&[String]>, lease: &LeaseSpec) -> DoneBy {
    let host = lease.holder_identity.as_ref().and_then(|holder| holder.rsplit_once('_'));
    let is_another = host.is_some_and(|(host, _)| {
        if spec["hostNetwork"] == true {
            return host.as_bytes() != rustix::system::uname().nodename().to_bytes();
        }
        let is_local = |name: &String| host.starts_with(name) || name.starts_with(host);
        spec["hostname"].is_null() && local_pods.is_some_and(|pods| !pods.iter().any(is_local))
    });
    if is_another { DoneBy::AnotherNode } else { DoneBy::Any }
}

struct Reader {
    leases: kube::Api<Lease>,
    name: String,
}

impl Reader {
    /// It asks the daemon's own server. The component's may be the apiserver that has left this node.
    fn new(draft: &Draft, link: &Link) -> Option<Self> {
        let Role::ControlPlane(component) = draft.snapshot.role else { return None };
        pod::items(&draft.snapshot.pod["spec"]["containers"]).find_map(|container| {
            let files = Files::Container { draft, container };
            let mut config = link.config()?;
            config.auth_info = kubeconfig::credential(files, container)?;
            let client = client(config).ok()?;
            let config = kubeconfig::component_configuration(files, container);
            let setting = |flag, field: &str, usual| {
                let configured = config["leaderElection"][field].as_str();
                pod::flag(container, flag).or(configured).unwrap_or(usual)
            };
            let namespace =
                setting("leader-elect-resource-namespace", "resourceNamespace", "kube-system");
            let name = setting("leader-elect-resource-name", "resourceName", component.name());
            Some(Self { leases: kube::Api::namespaced(client, namespace), name: name.to_owned() })
        })
    }

    async fn read(&self) -> Option<LeaseSpec> {
        loop {
            match within(DEADLINE, self.leases.get(&self.name)).await {
                // A new client would not know how long the API wants to be left alone.
                Err(failure) if failure.is_throttled() => sleep(POLL).await,
                outcome => return outcome.ok()?.spec,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_new_time_from_a_holder_is_a_renewal() {
        let (mut renewals, start) = (Renewals::default(), Instant::now());
        let mut read = |second: u64, holder: &str, renewed: u8| {
            let time = format!("2001-01-01T00:00:0{renewed}.000000Z");
            let lease = json!({"holderIdentity": holder, "renewTime": time});
            let sent = start + Duration::from_secs(second);
            let after = renewals.note(sent, &serde_json::from_value(lease).unwrap());
            after.map(|after| (after - start).as_secs())
        };
        assert_eq!(read(0, "a", 5), None);
        assert_eq!(read(1, "a", 5), None);
        assert_eq!(read(2, "a", 6), Some(1));
        assert_eq!(read(3, "", 7), None);
        assert_eq!(read(4, "b", 1), Some(3));
    }

    #[test]
    fn off_the_hosts_network_a_holder_is_known_by_its_pods_name() {
        let local = ["scheduler-here".to_owned()];
        let of = |spec: Value, pods, host: &str| {
            let holder_identity = Some(format!("{host}_1"));
            holder(&spec, pods, &LeaseSpec { holder_identity, ..LeaseSpec::default() })
        };
        assert_eq!(of(json!({}), Some(&local), "scheduler-there"), DoneBy::AnotherNode);
        assert_eq!(of(json!({}), Some(&local), "scheduler-here"), DoneBy::Any);
        assert_eq!(of(json!({}), None, "scheduler-there"), DoneBy::Any);
        assert_eq!(of(json!({"hostname": "same"}), Some(&local), "same"), DoneBy::Any);
    }
}
