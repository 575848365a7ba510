//! What is known of the credentials that a boot depends on: dates, paths and digests, never a file's content.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use super::reason::{Finding, Reason};
use super::record::Records;
use super::revision::{Digest, RevisionId};
use super::workload::WorkloadId;

pub(crate) type Revisions = BTreeSet<(WorkloadId, RevisionId)>;

#[derive(Debug, Default)]
pub(crate) struct Credentials {
    pub(crate) certificates: BTreeSet<Certificate>,
    /// The revisions whose way into the API is a token that dies with the parent.
    pub(crate) bound: Revisions,
    /// Of each key for etcd's encryption that an apiserver takes from the API, and so from etcd.
    pub(crate) encryption_keys: BTreeSet<Digest>,
    /// Those that were looked at.
    pub(crate) read: Revisions,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Certificate {
    /// `None` for the kubelet's.
    pub(crate) workload: Option<WorkloadId>,
    pub(crate) place: String,
    pub(crate) expires: Timestamp,
}

/// The revisions that a boot would try. An older one's certificate cannot be renewed, and must not
/// hold the node back for good.
pub(crate) fn revisions_at_boot(records: &Records) -> Revisions {
    let in_service = records.iter().filter(|(_, record)| record.is_in_service());
    let revisions = in_service.flat_map(|(id, record)| {
        record.revisions_at_boot().into_iter().map(|revision| (id.clone(), revision.clone()))
    });
    revisions.collect()
}

/// Those of [`revisions_at_boot`] without which no pod could be replaced.
pub(crate) fn essential_revisions(records: &Records) -> Revisions {
    let mut revisions = revisions_at_boot(records);
    revisions.retain(|(id, _)| records.get(id).is_some_and(|record| record.role.is_essential()));
    revisions
}

impl Credentials {
    pub(crate) fn earliest_expiry(&self, workload: Option<&WorkloadId>) -> Option<Timestamp> {
        let its = self.certificates.iter().filter(|c| c.workload.as_ref() == workload);
        its.map(|certificate| certificate.expires).min()
    }
}

impl Certificate {
    pub(crate) fn finding(&self, reason: Reason, verb: &str) -> Finding {
        let Self { workload, place, expires } = self;
        let problem = reason.because(format!(
            "The certificate in {place} {verb} at {expires}. Renew it, and restart what uses it."
        ));
        Finding { workload: workload.as_ref().map(ToString::to_string), ..problem.about_node() }
    }
}
