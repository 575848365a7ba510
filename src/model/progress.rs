//! What the leader says of a pass that it has just made.

use serde::{Deserialize, Serialize};

use super::reason::Problem;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Progress {
    pub(crate) has_pod_list: bool,
    /// Why the store or the manifest folder could not be written. A record could not say so.
    pub(crate) write_fault: Option<Problem>,
}
