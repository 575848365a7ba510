//! What a checkpoint's container gives the launcher.
//!
//! `pod-checkpointer __launch FILE WORD...`, where `FILE` holds an [`Environment`] and each word is
//! expanded against it. Both are a stored format: a newer launcher runs older revisions.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

/// The first argument that makes this binary the launcher.
pub(crate) const ARGUMENT: &str = "__launch";

/// It has no `Debug`: it holds Secrets.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Environment {
    /// Names and their definitions, in the kubelet's order: a later one wins.
    V1(Vec<(String, Definition)>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Definition {
    Base64(String),
    /// Expanded against the definitions before it.
    Template(String),
    /// The value, if any, that the launcher itself was given under this name.
    Inherited(String),
}

impl Definition {
    pub(crate) fn bytes(value: &[u8]) -> Self {
        Self::Base64(BASE64_STANDARD.encode(value))
    }
}
