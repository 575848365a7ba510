//! What a service account token says of itself. Nothing here checks its signature.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

pub(crate) struct Claims {
    pub(crate) issued: Timestamp,
    pub(crate) expires: Timestamp,
    /// The token dies with this pod.
    pub(crate) pod_uid: Option<String>,
}

impl Claims {
    pub(crate) fn of(token: &[u8]) -> Option<Self> {
        let payload = URL_SAFE_NO_PAD.decode(token.split(|byte| *byte == b'.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&payload).ok()?;
        let time = |name: &str| Timestamp::from_second(claims[name].as_i64()?).ok();
        Some(Self {
            issued: time("iat")?,
            expires: time("exp")?,
            pod_uid: claims["kubernetes.io"]["pod"]["uid"].as_str().map(str::to_owned),
        })
    }
}
