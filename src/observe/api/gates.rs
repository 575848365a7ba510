//! Sets parents' readiness gates, again and again for as long as the plan asks.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::sleep;

use super::backoff::Backoff;
use super::link::Link;
use super::request::{untyped, within};
use crate::model::{Gate, PodRef, keys};
use crate::observe::task::{self, Task};

const DEADLINE: Duration = Duration::from_secs(10);
const REPEAT_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Gates(BTreeMap<PodRef, Change>);

struct Change {
    to: Gate,
    is_refused: Rc<Cell<bool>>,
    _task: Task,
}

impl Gates {
    pub(super) fn want(&mut self, wanted: BTreeMap<PodRef, Gate>, link: &Rc<Link>) {
        self.0.retain(|pod, change| wanted.get(pod) == Some(&change.to));
        for (pod, to) in wanted {
            self.0.entry(pod.clone()).or_insert_with(|| {
                let is_refused = Rc::<Cell<bool>>::default();
                let task = task::spawn(set(pod, to, link.clone(), is_refused.clone()));
                Change { to, is_refused, _task: task }
            });
        }
    }

    pub(super) fn is_refused(&self) -> bool {
        self.0.values().any(|change| change.is_refused.get())
    }
}

async fn set(pod: PodRef, to: Gate, link: Rc<Link>, is_refused: Rc<Cell<bool>>) {
    let now = || Timestamp::now().strftime("%FT%TZ").to_string();
    let (since, params, mut backoff) = (now(), PatchParams::default(), Backoff::default());
    while let Some(client) = link.client().await {
        let condition = json!({
            "type": keys::SERVES_GATE,
            "status": if to == Gate::Open { "True" } else { "False" },
            "lastTransitionTime": since,
            "lastProbeTime": now(),
        });
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
        let patch = Patch::Strategic(patch);
        let pods = untyped::<Pod>(&client, Some(&pod.namespace));
        match within(DEADLINE, pods.patch_status(&pod.name, &params, &patch)).await {
            Err(failure) if failure.code == Some(403) && !is_refused.replace(true) => {
                tracing::warn!("cannot set the readiness gate of pod {}: {failure}", pod.name);
                link.wake.notify_one();
            }
            Err(_) => backoff.sleep().await,
            Ok(_) => {
                is_refused.set(false);
                sleep(REPEAT_AFTER).await;
            }
        }
    }
}
