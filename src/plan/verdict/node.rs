//! The clauses that concern the node as a whole.

use super::facts::{Clause, Daemon, Facts, require};
use super::images;
use crate::model::{Component, Finding, Origin, Reason, Role, RuntimePod};

/// Elsewhere, a pod named like a component belongs to some other cluster's control plane.
const CONTROL_PLANE_NAMESPACE: &str = "kube-system";

pub(super) const CLAUSES: [fn(&Facts<'_>) -> Clause; 5] =
    [daemon_makes_progress, runtime_answers, is_not_paused, disk_has_room, has_sandbox_image];

fn daemon_makes_progress(facts: &Facts<'_>) -> Clause {
    match facts.daemon {
        Daemon::Absent => Err(Reason::NoDaemon.because(
            "No daemon holds the lock, so what is saved may be stale. Install the checkpointer, or \
             read its log to see why it stopped.",
        )),
        Daemon::Silent => Err(Reason::DaemonNotResponding.because(
            "Whoever holds the lock does not answer, so what is saved may be stale. A frozen daemon \
             is replaced within seconds. An older one may never answer: use the binary in its store.",
        )),
        Daemon::Answers(progress) => require(progress.has_pod_list, || {
            Reason::ApiUnavailable.because(
                "The API does not list this node's pods, so what is saved may be stale. If no \
                 workload's error says why, read the checkpointer's log.",
            )
        }),
    }
}

fn runtime_answers(facts: &Facts<'_>) -> Clause {
    facts.runtime.map(drop).map_err(|why| {
        Reason::RuntimeUnavailable
            .because(format!("The container runtime does not answer ({why}). Start it."))
    })
}

fn is_not_paused(facts: &Facts<'_>) -> Clause {
    require(facts.disk.orders.pause.is_none(), || {
        Reason::Paused.because("Nothing would be activated. Run `pod-checkpointer resume`.")
    })
}

fn disk_has_room(facts: &Facts<'_>) -> Clause {
    let write_fault = match facts.daemon {
        Daemon::Answers(progress) => progress.write_fault.as_ref(),
        Daemon::Absent | Daemon::Silent => None,
    };
    facts.disk_fault.or(write_fault).map_or(Ok(()), |fault| Err(fault.clone()))
}

fn has_sandbox_image(facts: &Facts<'_>) -> Clause {
    images::missing_sandbox(facts.images).filter(|_| facts.runtime.is_ok()).map_or(Ok(()), Err)
}

/// Checkpoints alone hold the node up, with files and tokens that nothing renews.
pub(super) fn lost_node(facts: &Facts<'_>) -> Option<Finding> {
    let mut needed = facts.records.iter().filter(|(_, r)| r.own || r.role.is_essential());
    needed.find_map(|(id, record)| {
        let error = record.status.error.as_ref()?;
        let is_lost = error.is(Reason::ClusterStateLost) || error.is(Reason::NodeDeleted);
        is_lost.then(|| error.clone().about(id))
    })
}

pub(super) fn static_copy_not_running(facts: &Facts<'_>) -> Option<Finding> {
    let own = facts.records.iter().find(|(_, record)| record.own);
    let Some((id, revision)) = own.and_then(|(id, record)| Some((id, record.state.active()?)))
    else {
        return Some(Reason::StaticCopyNotRunning.because(
                "The checkpointer has no static copy, so nothing would start it at boot. Run it \
                 as a DaemonSet whose pods have the checkpoint annotation.",
            ).about_node());
    };
    let is_placed = facts.disk.manifest(id, revision).is_some_and(|manifest| manifest.intact);
    let runs = facts.runtime.ok()?.iter().any(|pod| pod.runs_checkpoint(id, revision));
    let finding = Reason::StaticCopyNotRunning.because(format!(
            "The kubelet does not run the checkpointer's static copy, revision {revision}. If this \
             lasts, read the kubelet's log, and check that its staticPodPath is --pod-manifest-path."
        ));
    (!is_placed || !runs).then(|| finding.about(id))
}

pub(super) fn expired_certificates(facts: &Facts<'_>) -> impl Iterator<Item = Finding> {
    let expired = facts.credentials.certificates.iter().filter(|it| it.expires < facts.now.wall);
    expired.map(|certificate| certificate.finding(Reason::CertificateExpired, "expired"))
}

pub(super) fn unsaved_pods(facts: &Facts<'_>) -> impl Iterator<Item = Finding> {
    let alive = facts.runtime.unwrap_or_default().iter().filter(|pod| pod.is_alive());
    alive.filter_map(|pod| unsaved(facts, pod))
}

/// A pod that runs and needs a checkpoint, though no record has it as a parent.
fn unsaved(facts: &Facts<'_>, pod: &RuntimePod) -> Option<Finding> {
    // A pod that succeeds another workload's is on both records.
    let known = facts.records.values().filter_map(|record| record.parents.get(&pod.uid));
    let known = known.min_by_key(|parent| parent.opted_out);
    if !matches!(pod.origin, Origin::Api { .. }) || known.is_some_and(|p| !p.opted_out) {
        return None;
    }
    let name = &pod.name;
    if let Some(id) = facts.records.keys().find(|id| known.is_none() && pod.seems_parent_of(id)) {
        let finding = Reason::NotSaved.because(format!(
            "Pod {name} runs, but the daemon has not seen it in the API. Read the daemon's log."
        ));
        return Some(finding.about(id));
    }
    let component = pod.containers.iter().find_map(|c| Component::named(&c.name))?;
    let is_self_hosted = pod.namespace == CONTROL_PLANE_NAMESPACE
        && !facts.has_static_pod(Role::ControlPlane(component));
    is_self_hosted.then(|| {
        Reason::Unprotected
            .because(format!(
                "Pod {name} is a self-hosted {} with no checkpoint. Give its template the \
                 checkpoint annotation.",
                component.name()
            ))
            .about_node()
    })
}
