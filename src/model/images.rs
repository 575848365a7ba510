//! What the runtime has said of its images.

use std::collections::BTreeMap;

#[derive(Default)]
pub(crate) struct Images {
    /// One that the runtime could not be asked about is left out.
    pub(crate) present: BTreeMap<String, bool>,
    pub(crate) configs: BTreeMap<String, ImageConfig>,
    /// Of those that are present.
    pub(crate) ids: BTreeMap<String, String>,
    /// The image of every pod's sandbox, if the runtime tells.
    pub(crate) sandbox: Option<String>,
    pub(crate) is_cri_o: bool,
}

/// What an image runs when the pod does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ImageConfig {
    pub(crate) entrypoint: Vec<String>,
    pub(crate) cmd: Vec<String>,
}

/// A container that keeps its image from the kubelet's garbage collection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Hold {
    pub(crate) container: String,
    pub(crate) pod_uid: String,
    pub(crate) image_id: String,
}
