//! A checkpoint that is started beside its parent, only to see it serve. These types are stored.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::revision::RevisionId;

/// What became of the latest order for one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rehearsal {
    /// When it was given, which tells it from the next.
    pub(crate) order: Timestamp,
    pub(crate) phase: RehearsalPhase,
    /// The container whose crash ended it. The kubelet may have started another by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) crashed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum RehearsalPhase {
    Running,
    /// It did not begin, or was cut short, for this reason.
    Abandoned(String),
    /// This revision has the result.
    Ended(RevisionId),
}

/// A revision's last rehearsal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rehearsed {
    pub(crate) at: Timestamp,
    /// Why it did not serve.
    pub(crate) failure: Option<String>,
}
