//! Deletes one pod, and tries until the API gives a verdict.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Preconditions};

use super::backoff::Backoff;
use super::link::Link;
use super::request::{untyped, within};
use crate::model::PodRef;
use crate::observe::task::{self, Task};

const DEADLINE: Duration = Duration::from_secs(10);

pub(super) struct Deletion {
    pub(super) pod: PodRef,
    pub(super) is_refused: Rc<Cell<bool>>,
    _task: Task,
}

impl Deletion {
    pub(super) fn start(pod: PodRef, link: Rc<Link>) -> Self {
        let is_refused = Rc::<Cell<bool>>::default();
        let (slot, PodRef { namespace, name, uid }) = (is_refused.clone(), pod.clone());
        let task = task::spawn(async move {
            let same_pod = Preconditions { uid: Some(uid), resource_version: None };
            let params = DeleteParams::default().preconditions(same_pod);
            let mut backoff = Backoff::default();
            while let Some(client) = link.client().await {
                let pods = untyped::<Pod>(&client, Some(&namespace));
                match within(DEADLINE, pods.delete(&name, &params)).await {
                    // It has gone already, so the list is stale.
                    Err(failure) if matches!(failure.code, Some(404 | 409)) => return,
                    Err(failure) if failure.is_refusal() => {
                        tracing::warn!("cannot delete pod {name}: {failure}");
                        slot.set(true);
                        return link.wake.notify_one();
                    }
                    Err(_) => backoff.sleep().await,
                    Ok(_) => return,
                }
            }
        });
        Self { pod, is_refused, _task: task }
    }
}
