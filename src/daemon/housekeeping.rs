//! The leader's care of the store itself: whose it is, our binary in it, and damage to it.

use std::time::{Duration, Instant};

use super::launcher;
use crate::model::{KubeletLimits, Reach, Records};
use crate::observe::FaultLog;
use crate::observe::api::{Api, Pods};
use crate::plan;
use crate::plan::Identity;
use crate::store::{Cluster, Header, Store};

const VERIFY_EVERY: Duration = Duration::from_mins(10);
const VERIFY_DAMAGED_EVERY: Duration = Duration::from_secs(10);
/// Comparing two copies of the binary can wait until a boot is over.
const BINARY_CHECK_DELAY: Duration = Duration::from_secs(10);

pub(crate) struct Housekeeping {
    /// The store is known to be this cluster's.
    is_ours: bool,
    verified: Instant,
    verified_damaged: Instant,
    binary_due: Option<Instant>,
    log: FaultLog,
}

impl Housekeeping {
    pub(crate) fn new(store: &Store) -> Self {
        // `kubeadm reset` empties the manifest folder, so our own manifest shows that there was none.
        let is_own = |id| store.records().get(id).is_some_and(|record| record.own);
        let delay = if store.has_binary() { BINARY_CHECK_DELAY } else { Duration::ZERO };
        Self {
            is_ours: store.on_disk().manifests.iter().any(|manifest| is_own(&manifest.workload)),
            verified: Instant::now(),
            verified_damaged: Instant::now(),
            binary_due: Some(Instant::now() + delay),
            log: FaultLog::default(),
        }
    }

    /// Returns whether the store may be acted on. Another cluster's is set aside first.
    pub(crate) fn claim(&mut self, store: &mut Store, records: &mut Records, api: &Api) -> bool {
        if self.is_ours {
            return true;
        }
        let cluster = api.cluster();
        if store.header().cluster.differs_from(&cluster) {
            let Some(aside) = self.log.check("set aside", store.set_aside()) else { return false };
            records.clear();
            tracing::warn!("the store was another cluster's: it is now in {}", aside.display());
        }
        self.is_ours = cluster.node_uid.is_some();
        api.reach() != Reach::Unknown
    }

    pub(crate) fn keep(
        &mut self,
        store: &mut Store,
        records: &Records,
        api: &Api,
        pods: Option<&Pods>,
        identity: &Identity,
    ) {
        let known = store.header();
        let seen = api.cluster();
        let newest = pods.iter().flat_map(|list| &list.items).filter(|pod| pod.address.is_some());
        let address = newest.max_by_key(|pod| pod.summary.created).and_then(|pod| pod.address);
        let authorities = Some(seen.authorities).filter(|authorities| !authorities.is_empty());
        let mut header: Header = known.clone();
        header.address = address.or(known.address);
        header.cluster = Cluster {
            authorities: authorities.unwrap_or_else(|| known.cluster.authorities.clone()),
            node_uid: seen.node_uid.or_else(|| known.cluster.node_uid.clone()),
        };
        if let Some((kubelet, pods)) = api.kubelet().zip(pods) {
            // An older static copy would write a manifest with a request anew, and so restart it.
            let may_request = pods.namespaces.is_none() && is_static_copy_current(records);
            let pods: Vec<_> = pods.items.iter().map(|pod| &pod.summary).collect();
            let count = |max_pods| plan::pod_slots(max_pods, &pods, records, store.on_disk());
            header.kubelet = Some(KubeletLimits {
                pod_slots: kubelet.max_pods.and_then(count),
                shares_pulled_images: kubelet.shares_pulled_images,
                has_spare_cpu: kubelet.cpu.is_some_and(|cpu| {
                    may_request && plan::has_spare_cpu(cpu, &pods, records, store.on_disk())
                }),
            });
        }
        if header != *known && api.reach() == Reach::Answers {
            self.log.check("header", store.write_header(header));
        }

        let is_due = self.binary_due.is_some_and(|due| due <= Instant::now());
        if is_due && (is_proven(identity, records) || !store.has_binary()) {
            let installed = launcher::binary().and_then(|bytes| store.install_binary(&bytes));
            let installed = self.log.check("binary", installed);
            self.binary_due = installed.is_none().then(|| Instant::now() + BINARY_CHECK_DELAY);
        }
        if self.verified.elapsed() >= VERIFY_EVERY {
            self.verified = Instant::now();
            store.verify_all();
            if !store.has_binary() {
                self.binary_due = Some(Instant::now());
            }
        }
        if self.verified_damaged.elapsed() >= VERIFY_DAMAGED_EVERY {
            self.verified_damaged = Instant::now();
            store.verify_damaged();
            store.verify_essential();
        }
        for damage in store.take_damage() {
            tracing::warn!("{damage}");
        }
    }
}

/// Checkpoints run the stored binary as their launcher, so an unproven version may not replace it.
fn is_proven(identity: &Identity, records: &Records) -> bool {
    let Identity::Pod { name, .. } = identity else { return true };
    records.values().find(|record| record.own).is_some_and(|record| {
        let parent = record.parents.values().find(|parent| parent.name == *name);
        parent.and_then(|parent| parent.revision.as_ref()).is_some_and(|id| record.is_good(id))
    })
}

fn is_static_copy_current(records: &Records) -> bool {
    let mut own = records.values().filter(|record| record.own);
    own.all(|record| record.state.active() == record.assigned().map(|entry| &entry.id))
}
