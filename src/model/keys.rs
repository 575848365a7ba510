//! The annotations and variables that we read and write. They are an interface: never rename one.

/// A pod asks to be checkpointed with any of these set to `"true"`.
pub(crate) const OPT_IN: [&str; 3] = [
    "checkpointer.alpha.coreos.com/checkpoint",
    "node.kubernetes.io/bootstrap-checkpoint",
    "node.kubernetes.io/checkpoint",
];
pub(crate) const ESSENTIAL: &str = "pod-checkpointer/essential";
/// On a parent: the kubelet lets a pod with no pull secret use its images.
pub(crate) const PULL_SECRETS_OPTIONAL: &str = "pod-checkpointer/pull-secrets-optional";

/// On a pivoted pod: the flag and the seconds of `preStop` that `pivot` added, and `unpivot` removes.
pub(crate) const ADDED_FLAG: &str = "pod-checkpointer/added-flag";
pub(crate) const ADDED_DELAY: &str = "pod-checkpointer/added-delay";
/// Likewise: its readiness probe's `failureThreshold` before, as JSON.
pub(crate) const EARLIER_THRESHOLD: &str = "pod-checkpointer/earlier-failure-threshold";
pub(crate) const PIVOT_ADDITIONS: [&str; 3] = [ADDED_FLAG, ADDED_DELAY, EARLIER_THRESHOLD];
/// A parent's readiness gate, which opens once its own process has been seen to serve.
pub(crate) const SERVES_GATE: &str = "pod-checkpointer/serves";

/// On a checkpoint: its parent's name.
pub(crate) const CHECKPOINT_OF: &str = "checkpointer.alpha.coreos.com/checkpoint-of";
/// On a checkpoint: its parent's UID.
pub(crate) const PARENT_UID: &str = "pod-checkpointer/parent-uid";
/// On a checkpoint: its workload. With [`REVISION`], this marks a manifest or a sandbox as ours.
pub(crate) const WORKLOAD: &str = "pod-checkpointer/workload";
pub(crate) const REVISION: &str = "pod-checkpointer/revision";
/// On a checkpoint: the address that stands in its variables, since the kubelet had none.
pub(crate) const NODE_ADDRESS: &str = "pod-checkpointer/node-address";
/// On an exported pod: its workload, which is not activated while the pod is in the manifest folder.
pub(crate) const EXPORT_OF: &str = "pod-checkpointer/export-of";
/// On bootkube's static copy: any new value makes the kubelet restart it.
pub(crate) const RESTARTED: &str = "pod-checkpointer/restarted";

/// The variable that tells the checkpointer's static copy what it is. It holds its workload.
pub(crate) const STATIC_COPY: &str = "POD_CHECKPOINTER_STATIC_COPY";

/// The label of a container that only holds an image, with that image's ID.
pub(crate) const HOLDS_IMAGE: &str = "pod-checkpointer/holds-image";

/// A master's label. kubeadm leaves its value empty, and k3s sets it to `true`.
pub(crate) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// On the Node.
pub(crate) const STATUS: &str = "pod-checkpointer/status";
pub(crate) const HISTORY: &str = "pod-checkpointer/history";
pub(crate) const READY_CONDITION: &str = "PodCheckpointsReady";

/// Set by the kubelet on a mirror pod.
pub(crate) const MIRROR: &str = "kubernetes.io/config.mirror";
/// Set by the kubelet on every sandbox: `api` or `file`.
pub(crate) const CONFIG_SOURCE: &str = "kubernetes.io/config.source";
