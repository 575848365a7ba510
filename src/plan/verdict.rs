//! Whether a node is safe to reboot. No I/O, no clock: the command, the condition and the metrics
//! all come here. `docs/status.md` has the clauses in prose.

use std::collections::BTreeSet;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::images;
use crate::model::{
    Certificate, Component, Credentials, Finding, Hold, Images, Now, OnDisk, Origin, ParentPhase,
    Problem, Reason, Record, Records, RevisionId, Role, RuntimePod, State, WorkloadId,
};

const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Elsewhere, a pod named like a component belongs to some other cluster's control plane.
const CONTROL_PLANE_NAMESPACE: &str = "kube-system";

#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) records: &'a Records,
    pub(crate) disk: &'a OnDisk,
    /// `Err` says why the runtime did not answer.
    pub(crate) runtime: Result<&'a [RuntimePod], &'a str>,
    pub(crate) images: &'a Images,
    pub(crate) holds: &'a [Hold],
    pub(crate) credentials: &'a Credentials,
    /// Why the store or the manifest folder cannot be written. A record could not say so.
    pub(crate) write_fault: Option<&'a Problem>,
    pub(crate) has_daemon: bool,
    pub(crate) now: Now,
}

#[derive(Default)]
pub(crate) struct Verdict {
    /// It is safe if there are none.
    pub(crate) reasons: Vec<Finding>,
    pub(crate) warnings: Vec<Finding>,
}

impl Verdict {
    pub(crate) fn of(facts: &Facts<'_>) -> Self {
        let mut verdict = Self { reasons: facts.node(), warnings: facts.warnings() };
        for (id, record) in facts.records.iter().filter(|(_, record)| record.is_in_service()) {
            let findings = facts.workload(id, record).into_iter();
            verdict.reasons.extend(findings.map(|finding| finding.about(id)));
        }
        let alive = facts.runtime.unwrap_or_default().iter().filter(|pod| pod.is_alive());
        verdict.reasons.extend(alive.filter_map(|pod| facts.unsaved(pod)));
        for certificate in &facts.credentials.certificates {
            verdict.weigh(certificate, facts.now.wall);
        }
        verdict
    }

    fn weigh(&mut self, Certificate { workload, place, expires }: &Certificate, now: Timestamp) {
        let finding = |reason: Reason, verb| {
            let problem = reason.because(format!(
                "The certificate in {place} {verb} at {expires}. Renew it, and restart what uses it."
            ));
            Finding { workload: workload.as_ref().map(ToString::to_string), ..problem.about_node() }
        };
        if *expires < now {
            self.reasons.push(finding(Reason::CertificateExpired, "expired"));
        } else if expires.duration_since(now) <= EXPIRY_WARNING {
            self.warnings.push(finding(Reason::CertificateExpiring, "expires"));
        }
    }
}

impl Facts<'_> {
    fn node(&self) -> Vec<Finding> {
        let no_daemon = (!self.has_daemon).then(|| {
            Reason::NoDaemon.because(
                "No daemon holds the lock, so what is saved may be stale. Install the \
                 checkpointer, or read its log to see why it stopped.",
            )
        });
        let no_runtime = self.runtime.err().map(|why| {
            Reason::RuntimeUnavailable
                .because(format!("The container runtime does not answer ({why}). Start it."))
        });
        let paused = self.disk.orders.pause.map(|_| {
            Reason::Paused.because("Nothing would be activated. Run `pod-checkpointer resume`.")
        });
        let unwritable = self.write_fault.map(|f| Reason::StoreFailed.because(&f.message));
        let no_sandbox = images::missing_sandbox(self.images).filter(|_| self.runtime.is_ok());
        let problems =
            [no_daemon, no_runtime, paused, unwritable, no_sandbox].into_iter().flatten();
        problems
            .map(Problem::about_node)
            .chain(self.lost_node())
            .chain(self.static_copy())
            .collect()
    }

    fn warnings(&self) -> Vec<Finding> {
        let is_observed = self.has_daemon && self.runtime.is_ok();
        let unknown = (is_observed && self.images.sandbox.is_none()).then(|| {
            Reason::SandboxImageUnknown.because(
                "The runtime does not name its sandbox image, which is thus neither checked nor \
                 held. See that it is on the node.",
            )
        });
        let no_slot = self.disk.kubelet.pod_slots.map(|slots| {
            Reason::NoPodSlot.because(format!(
                "Only {slots} checkpoints fit beside the node's pods, so some that are not \
                 essential would not stand in. Raise the kubelet's maxPods, or run fewer pods here."
            ))
        });
        let problems = [unknown, self.unheld().filter(|_| is_observed), no_slot];
        problems.into_iter().flatten().map(Problem::about_node).collect()
    }

    fn unheld(&self) -> Option<Problem> {
        let names = self.disk.images().chain(self.images.sandbox.as_deref());
        let is_unheld = |id: &String| self.holds.iter().all(|hold| hold.image_id != *id);
        let unheld: BTreeSet<_> =
            names.filter(|name| self.images.ids.get(*name).is_some_and(is_unheld)).collect();
        Some(Reason::ImageNotHeld.because(format!(
            "Nothing holds the image {} against the kubelet's garbage collection ({} in all). If \
             this lasts, read the daemon's log.",
            unheld.first()?,
            unheld.len()
        )))
    }

    /// Checkpoints alone hold the node up, with files and tokens that nothing renews.
    fn lost_node(&self) -> Option<Finding> {
        let mut needed = self.records.iter().filter(|(_, r)| r.own || r.role.is_essential());
        needed.find_map(|(id, record)| {
            let error = record.status.error.as_ref()?;
            let is_lost = error.is(Reason::ClusterStateLost) || error.is(Reason::NodeDeleted);
            is_lost.then(|| error.clone().about(id))
        })
    }

    fn static_copy(&self) -> Option<Finding> {
        let own = self.records.iter().find(|(_, record)| record.own);
        let Some((id, revision)) = own.and_then(|(id, record)| Some((id, record.state.active()?)))
        else {
            return Some(Reason::StaticCopyNotRunning.because(
                "The checkpointer has no static copy, so nothing would start it at boot. Run it \
                 as a DaemonSet whose pods have the checkpoint annotation.",
            ).about_node());
        };
        let mut manifests = self.disk.manifests.iter();
        let is_placed = manifests.any(|m| m.workload == *id && m.revision == *revision && m.intact);
        let origin = Origin::Checkpoint { workload: id.clone(), revision: revision.clone() };
        let runs = self.runtime.ok()?.iter().any(|pod| pod.origin == origin && pod.is_alive());
        let finding = Reason::StaticCopyNotRunning.because(format!(
            "The kubelet does not run the checkpointer's static copy, revision {revision}. If this \
             lasts, read the kubelet's log, and check that its staticPodPath is --pod-manifest-path."
        ));
        (!is_placed || !runs).then(|| finding.about(id))
    }

    fn workload(&self, id: &WorkloadId, record: &Record) -> Vec<Problem> {
        let mut findings = Vec::new();
        let error = record.status.error.as_ref();
        let parents = record.parents.values();
        let asking = parents.filter(|p| p.phase == ParentPhase::Live && !p.opted_out);
        let parent = asking.max_by_key(|parent| (parent.created, &parent.name));
        let saved = parent.and_then(|parent| parent.revision.as_ref());
        if let Some(parent) = parent.filter(|_| saved.is_none()) {
            let why = parent.fault.as_ref().map_or("Wait a moment.", |fault| &fault.message);
            findings.push(
                Reason::NotSaved.because(format!("Pod {} has no revision. {why}", parent.name)),
            );
        }

        let is_self_hosted = !self.has_static_pod(record.role);
        let is_needed = is_self_hosted && record.role.is_essential();
        let way_back = record.last_known_good().filter(|_| is_needed);
        let mut at_boot: Vec<_> =
            [saved, way_back, record.state.active()].into_iter().flatten().collect();
        at_boot.sort();
        at_boot.dedup();
        findings.extend(at_boot.iter().filter_map(|revision| self.cannot_run(id, revision)));
        let needs_secret =
            |r: &&RevisionId| record.revision(r).is_some_and(|s| s.needs_pull_secret);
        if !self.disk.kubelet.shares_pulled_images && at_boot.iter().any(needs_secret) {
            findings.push(images::pull_secret_needed());
        }

        if is_needed && way_back.is_none() {
            findings.push(Reason::NotProven.because(
                "No revision is proven. Wait for the trial period. If the parent's Secret or \
                 ConfigMap has changed since it started, delete the pod: only a new one can prove it.",
            ));
        }
        let is_bound = |r: &RevisionId| self.credentials.bound.contains(&(id.clone(), r.clone()));
        // A rollout that brings a lasting credential counts once it is proven.
        if is_needed && way_back.or(saved).is_some_and(is_bound) {
            findings.push(Reason::TokenBound.because(
                "Its only credential is a token that dies with its pod. Give it a kubeconfig or a \
                 service-account-token Secret, or, if it never calls the API, set \
                 automountServiceAccountToken to false.",
            ));
        }
        if let Some(error) = error.filter(|error| is_needed && error.is(Reason::NotServing)) {
            findings.push(Reason::NotServing.because(&error.message));
        }
        // With an error, the checkpoint stands in until someone acts.
        let is_due = matches!(record.state, State::StandingIn { .. }) && error.is_none();
        if record.state == State::HandingOver || (is_due && !record.own) {
            findings.push(
                Reason::HandoverUnderWay
                    .because("The parent is taking over from its checkpoint. Wait for it."),
            );
        }
        findings
    }

    fn cannot_run(&self, id: &WorkloadId, revision: &RevisionId) -> Option<Problem> {
        let stored = self.disk.stored(id, revision);
        let Some(stored) = stored.filter(|stored| stored.whole) else {
            return Some(Reason::RevisionDamaged.because(format!(
                "Revision {revision} is damaged. Check the disk; it is saved again if a parent \
                 still uses it."
            )));
        };
        self.runtime.ok()?;
        let is_missing = |image: &&str| self.images.present.get(*image) != Some(&true);
        let Some(image) = stored.shape.images().find(is_missing) else {
            return images::local_only(&stored.shape, self.images);
        };
        Some(Reason::ImageMissing.because(format!(
            "Revision {revision} needs the image {image}, which the runtime does not report. Pull \
             or import it, or undo the rollout."
        )))
    }

    /// A pod that runs and needs a checkpoint, though no record has it as a parent.
    fn unsaved(&self, pod: &RuntimePod) -> Option<Finding> {
        // A pod that succeeds another workload's is on both records.
        let known = self.records.values().filter_map(|record| record.parents.get(&pod.uid));
        let known = known.min_by_key(|parent| parent.opted_out);
        if !matches!(pod.origin, Origin::Api { .. }) || known.is_some_and(|p| !p.opted_out) {
            return None;
        }
        let name = &pod.name;
        if let Some(id) = self.records.keys().find(|id| known.is_none() && pod.seems_parent_of(id))
        {
            let finding = Reason::NotSaved.because(format!(
                "Pod {name} runs, but the daemon has not seen it in the API. Read the daemon's log."
            ));
            return Some(finding.about(id));
        }
        let component = pod.containers.iter().find_map(|c| Component::named(&c.name))?;
        let is_self_hosted = pod.namespace == CONTROL_PLANE_NAMESPACE
            && !self.has_static_pod(Role::ControlPlane(component));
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

    fn has_static_pod(&self, role: Role) -> bool {
        let mut components = self.disk.foreign.iter().filter_map(|manifest| manifest.component);
        components.any(|component| role == Role::ControlPlane(component))
    }
}
