//! The names of files that are still being written or removed.

/// The dot hides it from the kubelet, and the rest tells it from other tools' dot files.
pub(super) const TEMPORARY: &str = ".pod-checkpointer-tmp-";

pub(super) fn is_temporary(name: &str) -> bool {
    name.starts_with(TEMPORARY)
}
