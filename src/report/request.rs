//! The requests that reports make of the API. Each has a deadline, and none is retried hot.

use std::time::Duration;

use http::Method;
use kube::Client;
use serde_json::Value;

use crate::observe::api::{describe, status_code};

const DEADLINE: Duration = Duration::from_secs(5);
/// A refusal that lasts will last until someone changes a role.
const LONGEST_AFTER_REFUSAL: Duration = Duration::from_mins(10);
const LONGEST_AFTER_FAULT: Duration = Duration::from_secs(30);
/// An apiserver that is starting refuses everyone for a moment.
const REFUSALS_BEFORE_LOGGING: u32 = 4;

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) code: Option<u16>,
    pub(super) why: String,
}

pub(super) async fn send(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, Failure> {
    let unanswered = |why| Failure { code: None, why };
    let kind = if method == Method::PATCH { "strategic-merge-patch+json" } else { "json" };
    let request = http::Request::builder().method(method).uri(path);
    let request = request.header("content-type", format!("application/{kind}"));
    let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
    let request = request.map_err(|error| unanswered(error.to_string()))?;
    let answer = tokio::time::timeout(DEADLINE, client.request(request)).await;
    let answer = answer.map_err(|_| unanswered(format!("no answer in {DEADLINE:?}")))?;
    answer.map_err(|error| Failure { code: status_code(&error), why: describe(&error) })
}

impl Failure {
    /// The same request would get the same answer.
    pub(super) fn is_refusal(&self) -> bool {
        self.code.is_some_and(|code| (400..500).contains(&code) && !matches!(code, 408 | 429))
    }
}

/// Spaces out the tries that fail, and logs a run of refusals once. An outage has its own two lines.
#[derive(Default)]
pub(super) struct Retries {
    pause: Duration,
    refusals: u32,
}

impl Retries {
    pub(super) fn pause_after(&mut self, what: &str, failure: &Failure) -> Duration {
        let mut longest = LONGEST_AFTER_FAULT;
        if failure.is_refusal() {
            longest = LONGEST_AFTER_REFUSAL;
            self.refusals = self.refusals.saturating_add(1);
            if self.refusals == REFUSALS_BEFORE_LOGGING {
                tracing::warn!(why = failure.why, "the API refuses {what}: checkpoints still work");
            }
        }
        self.pause = (self.pause * 2).clamp(Duration::from_secs(1), longest);
        self.pause
    }
}
