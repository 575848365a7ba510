//! What is worth telling, though a boot can do without it.

use std::collections::BTreeSet;

use k8s_openapi::jiff::SignedDuration;

use super::facts::{Daemon, Facts};
use crate::model::{Finding, Problem, Reason};

const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);

pub(super) fn of(facts: &Facts<'_>) -> Vec<Finding> {
    let is_observed = !matches!(facts.daemon, Daemon::Absent) && facts.runtime.is_ok();
    let unknown = (is_observed && facts.images.sandbox.is_none()).then(|| {
        Reason::SandboxImageUnknown.because(
            "The runtime does not name its sandbox image, which is thus neither checked nor \
                 held. See that it is on the node.",
        )
    });
    let no_slot = facts.disk.kubelet.pod_slots.map(|slots| {
        Reason::NoPodSlot.because(format!(
            "Only {slots} checkpoints fit beside the node's pods, so some that are not \
                 essential would not stand in. Raise the kubelet's maxPods, or run fewer pods here."
        ))
    });
    let problems =
        [unknown, unheld(facts).filter(|_| is_observed), no_slot, key_not_backed_up(facts)];
    problems.into_iter().flatten().map(Problem::about_node).chain(expiring(facts)).collect()
}

fn key_not_backed_up(facts: &Facts<'_>) -> Option<Problem> {
    let is_held = facts.credentials.encryption_keys.is_subset(&facts.disk.orders.backed_up_keys);
    (!is_held).then(|| {
        Reason::EncryptionKeyNotBackedUp.because(
            "The apiserver takes a key for etcd's encryption from etcd itself, and no backup of \
             this node holds it. Without this disk, a snapshot of etcd may be unreadable. Run \
             `pod-checkpointer backup --to FILE`, and keep the file elsewhere.",
        )
    })
}

fn unheld(facts: &Facts<'_>) -> Option<Problem> {
    let names = facts.disk.images().chain(facts.images.sandbox.as_deref());
    let is_unheld = |id: &String| facts.holds.iter().all(|hold| hold.image_id != *id);
    let unheld: BTreeSet<_> =
        names.filter(|name| facts.images.ids.get(*name).is_some_and(is_unheld)).collect();
    Some(Reason::ImageNotHeld.because(format!(
        "Nothing holds the image {} against the kubelet's garbage collection ({} in all). If \
             this lasts, read the daemon's log.",
        unheld.first()?,
        unheld.len()
    )))
}

fn expiring(facts: &Facts<'_>) -> impl Iterator<Item = Finding> {
    let soon = SignedDuration::ZERO..=EXPIRY_WARNING;
    let certificates = facts.credentials.certificates.iter();
    let expiring =
        certificates.filter(move |it| soon.contains(&it.expires.duration_since(facts.now.wall)));
    expiring.map(|certificate| certificate.finding(Reason::CertificateExpiring, "expires"))
}
