//! Asks for a token bound to a parent, until it gets one.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::backoff::Backoff;
use super::link::Link;
use super::request::{untyped, within};
use crate::model::TokenSpec;
use crate::observe::task::{self, Task};

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TokenOrder {
    pub(crate) namespace: String,
    pub(crate) pod_name: String,
    pub(crate) pod_uid: String,
    pub(crate) spec: TokenSpec,
}

pub(super) struct TokenRequest {
    /// The token, or why the last try failed.
    pub(super) outcome: Rc<RefCell<Option<Result<String, String>>>>,
    _task: Task,
}

impl TokenRequest {
    pub(super) fn start(order: TokenOrder, link: Rc<Link>) -> Self {
        let outcome = Rc::new(RefCell::new(None));
        let slot = outcome.clone();
        let task = task::spawn(async move {
            let mut backoff = Backoff::default();
            while let Some(client) = link.client().await {
                let token = request(&client, &order).await;
                let is_done = token.is_ok();
                slot.replace(Some(token));
                link.wake.notify_one();
                if is_done {
                    return;
                }
                backoff.sleep().await;
            }
        });
        Self { outcome, _task: task }
    }
}

async fn request(client: &kube::Client, order: &TokenOrder) -> Result<String, String> {
    let TokenOrder { namespace, pod_name, pod_uid, spec } = order;
    let body = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {
            "audiences": spec.audience.as_slice(),
            "expirationSeconds": spec.expiration_seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod_name, "uid": pod_uid},
        },
    });
    let (accounts, params) =
        (untyped::<ServiceAccount>(client, Some(namespace)), PostParams::default());
    let request = accounts.create_subresource("token", &spec.service_account, &params, &body);
    let answer: Value = within(DEADLINE, request).await.map_err(|failure| failure.why)?;
    let token = answer["status"]["token"].as_str().filter(|token| !token.is_empty());
    token.map(str::to_owned).ok_or_else(|| "the answer holds no token".to_owned())
}
