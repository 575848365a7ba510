//! What becomes of a pod's metadata and of each field of its spec. Unknown fields pass through.

use serde_json::{Map, Value, json};

use super::NoteKind::{Dropped, Rewritten, Warning};
use super::{Converter, is_dns_label, members, take};
use crate::model::pod::text;
use crate::model::{Kind, keys, pod};

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Keep,
    /// Code of its own deals with it.
    Convert,
    Drop(&'static str),
    /// With the reason and the remedy.
    Refuse(&'static str),
}

const PLACEMENT: Fate = Fate::Drop(
    "a checkpoint belongs to its node, and a kubelet with no API does not know the node's labels",
);
const SCHEDULING: Fate = Fate::Drop("a static pod is not scheduled");
const ACCOUNT: Fate =
    Fate::Drop("a static pod may not name a service account; a mounted token is kept as a file");

pub(super) const SPEC: &[(&str, Fate)] = &[
    (
        "activeDeadlineSeconds",
        Fate::Refuse("a pod with a deadline is meant to run once; remove it"),
    ),
    ("affinity", PLACEMENT),
    ("automountServiceAccountToken", ACCOUNT),
    ("containers", Fate::Convert),
    ("dnsConfig", Fate::Convert),
    ("dnsPolicy", Fate::Keep),
    ("enableServiceLinks", Fate::Keep),
    ("ephemeralContainers", Fate::Drop("a static pod may not have them")),
    ("evictionResponders", Fate::Drop("a static pod is not evicted through the API")),
    ("hostAliases", Fate::Keep),
    ("hostIPC", Fate::Keep),
    ("hostNetwork", Fate::Keep),
    ("hostPID", Fate::Keep),
    ("hostUsers", Fate::Keep),
    ("hostname", Fate::Keep),
    ("hostnameOverride", Fate::Keep),
    ("imagePullSecrets", Fate::Convert),
    ("initContainers", Fate::Convert),
    ("nodeName", Fate::Drop("the kubelet sets it")),
    ("nodeSelector", PLACEMENT),
    ("os", Fate::Keep),
    ("overhead", SCHEDULING),
    ("preemptionPolicy", Fate::Keep),
    ("priority", Fate::Keep),
    ("priorityClassName", Fate::Keep),
    ("readinessGates", Fate::Drop("no controller sets a checkpoint's conditions")),
    ("resourceClaims", Fate::Refuse("a resource claim is prepared through the API; remove it")),
    ("resources", Fate::Convert),
    ("restartPolicy", Fate::Convert),
    (
        "runtimeClassName",
        Fate::Refuse("the kubelet reads a runtime class from the API; use the default runtime"),
    ),
    ("schedulerName", SCHEDULING),
    ("schedulingGates", SCHEDULING),
    ("schedulingGroup", SCHEDULING),
    ("securityContext", Fate::Keep),
    ("serviceAccount", ACCOUNT),
    ("serviceAccountName", ACCOUNT),
    ("setHostnameAsFQDN", Fate::Keep),
    ("shareProcessNamespace", Fate::Keep),
    ("subdomain", Fate::Keep),
    ("terminationGracePeriodSeconds", Fate::Keep),
    ("tolerations", Fate::Drop("a static pod tolerates every taint")),
    ("topologySpreadConstraints", SCHEDULING),
    ("volumes", Fate::Convert),
    // What 1.35 calls `schedulingGroup`.
    ("workloadRef", SCHEDULING),
];

impl Converter<'_, '_> {
    /// An allow-list, because anything may annotate a running pod, and that must not make a revision.
    pub(super) fn metadata(&mut self) -> Value {
        let metadata = &self.parent["metadata"];
        if members(&metadata["labels"]).next().is_some() {
            let why = "Services, disruption budgets and anti-affinity would select the mirror pod";
            self.note(Dropped, "metadata.labels", why);
        }
        let mut annotations = Map::new();
        for (key, value) in members(&metadata["annotations"]) {
            // `unpivot` may have nothing but a revision to go by.
            if is_read_on_the_node(key) || keys::PIVOT_ADDITIONS.contains(&key) {
                annotations.insert(key.to_owned(), value.clone());
            } else if !keys::OPT_IN.contains(&key) {
                let why = "neither the kubelet nor the runtime reads it";
                self.note(Dropped, format!("metadata.annotations[{key}]"), why);
            }
        }
        json!({"annotations": annotations})
    }

    /// The spec, with its containers and volumes still as the parent has them.
    pub(super) fn spec(&mut self) -> Value {
        let mut spec = self.parent["spec"].clone();
        for (name, fate) in SPEC {
            match fate {
                Fate::Drop(why) if take(&mut spec, name).is_some() => {
                    self.note(Dropped, format!("spec.{name}"), *why);
                }
                Fate::Refuse(why) if take(&mut spec, name).is_some() => {
                    self.refuse(&format!("spec.{name}"), why);
                }
                _ => {}
            }
        }
        if !matches!(text(&spec["restartPolicy"]), "" | "Always") {
            let why = "a pod that is meant to run once would run again at each boot; use Always";
            self.refuse("spec.restartPolicy", why);
        }
        if take(&mut spec, "imagePullSecrets").is_some() {
            let why = "a static pod may not name pull secrets: from Kubernetes 1.35 the kubelet \
                       keeps an image that was pulled with one from the checkpoint";
            self.note(Warning, "spec.imagePullSecrets", why);
        }
        self.release_requests("spec", &mut spec);
        self.network(&mut spec);
        spec
    }

    fn network(&mut self, spec: &mut Value) {
        let host_network = spec["hostNetwork"] == true;
        let uses_cluster_dns = match text(&spec["dnsPolicy"]) {
            "" | "ClusterFirst" => !host_network,
            policy => policy == "ClusterFirstWithHostNet",
        };
        if uses_cluster_dns {
            let why = "cluster DNS does not answer until the API is back; use Default";
            self.note(Warning, "spec.dnsPolicy", why);
        }
        if host_network {
            return;
        }
        let why = "most pod networks cannot start a pod until the API is back; use the host's";
        self.note(Warning, "spec.hostNetwork", why);

        // A generated name must stay out of the snapshot.
        let name = pod::name(self.parent);
        let hostname = name.get(..63).unwrap_or(name).trim_end_matches(['-', '.']);
        let is_stable = self.draft.snapshot.workload.kind == Kind::Pod;
        if text(&spec["hostname"]).is_empty() && is_stable && is_dns_label(hostname) {
            spec["hostname"] = hostname.into();
            self.note(Rewritten, "spec.hostname", "the checkpoint keeps its parent's host name");
        }
    }
}

/// Whether the kubelet, a runtime or a network plugin acts on this annotation.
fn is_read_on_the_node(key: &str) -> bool {
    const PREFIXES: [&str; 9] = [
        "cdi.k8s.io/",
        "container.apparmor.security.beta.kubernetes.io/",
        "io.containerd.",
        "io.kubernetes.cri-o.",
        "io.kubernetes.cri.",
        "kubernetes.io/egress-bandwidth",
        "kubernetes.io/ingress-bandwidth",
        "resources.workload.openshift.io/",
        "target.workload.openshift.io/",
    ];
    const DOMAINS: [&str; 3] = [".crio.io", ".nri.io", ".resources.beta.kubernetes.io"];
    let domain = key.split_once('/').map_or(key, |(domain, _)| domain);
    matches!(key, "k8s.v1.cni.cncf.io/networks" | "kubectl.kubernetes.io/default-container")
        || PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        || DOMAINS.iter().any(|suffix| domain.ends_with(suffix))
}
