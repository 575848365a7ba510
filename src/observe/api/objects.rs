//! What is kept of the pods, Secrets and ConfigMaps that the API sends. None of it has `Debug`.

use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::Value;

use crate::convert::requested;
use crate::model::{ApiPod, Digest, Gate, HoldUp, Role, Shape, WorkloadId, keys, pod};

pub(crate) struct Pod {
    /// Its `opts_in` is by the annotation alone, and it is not saved.
    pub(crate) summary: ApiPod,
    /// Null unless the pod has an annotation of ours, right or wrong.
    pub(crate) json: Value,
    pub(crate) address: Option<std::net::IpAddr>,
}

/// A Secret or a ConfigMap.
pub(crate) struct Source {
    pub(crate) json: Value,
    /// Tells one state from the next. Its version cannot: after etcd is restored, they repeat.
    pub(crate) fingerprint: Digest,
    pub(crate) data_changed: Option<Timestamp>,
}

impl Pod {
    /// `None` for a mirror pod.
    pub(crate) fn digest(mut object: DynamicObject) -> Option<Self> {
        object.metadata.managed_fields = None;
        let created = object.metadata.creation_timestamp.as_ref().map(|time| time.0);
        let terminating = object.metadata.deletion_timestamp.is_some();
        let json = serde_json::to_value(object).ok().filter(|json| !pod::is_mirror(json))?;
        let summary = ApiPod {
            workload: WorkloadId::of(&json).ok()?,
            uid: pod::uid(&json).to_owned(),
            name: pod::name(&json).to_owned(),
            created: created.unwrap_or_default(),
            opts_in: pod::opts_in(&json),
            terminating,
            is_orphan: pod::controller(&json).is_none(),
            terminal: matches!(pod::text(&json["status"]["phase"]), "Failed" | "Succeeded"),
            disrupted: disrupted(&json),
            role: Role::of(&json),
            shape: Rc::new(Shape::of(&json)),
            node_selector: serde_json::from_value(json["spec"]["nodeSelector"].clone())
                .unwrap_or_default(),
            hold_up: hold_up(&json["status"]),
            cpu_request: requested(&json, "cpu"),
            gate: gate(&json),
            saved: None,
        };
        let address = pod::text(&json["status"]["hostIP"]).parse().ok();
        let is_of_interest = summary.opts_in || pod::near_miss(&json).is_some();
        Some(Self { summary, json: if is_of_interest { json } else { Value::Null }, address })
    }
}

fn gate(pod: &Value) -> Option<Gate> {
    let is_open = pod::condition(pod, keys::SERVES_GATE)["status"] == "True";
    pod::has_gate(&pod["spec"]).then_some(if is_open { Gate::Open } else { Gate::Closed })
}

fn disrupted(pod: &Value) -> Option<Timestamp> {
    let changed = |kind| pod::text(&pod::condition(pod, kind)["lastTransitionTime"]).parse().ok();
    changed("Ready").max(changed("DisruptionTarget"))
}

fn hold_up(status: &Value) -> Option<HoldUp> {
    let mut containers = pod::items(&status["initContainerStatuses"])
        .chain(pod::items(&status["containerStatuses"]));
    containers.find_map(|container| {
        let waiting = &container["state"]["waiting"];
        match waiting["reason"].as_str()? {
            "ContainerCreating" | "PodInitializing" => None,
            "CrashLoopBackOff" => {
                let delay =
                    pod::text(&waiting["message"]).strip_prefix("back-off ")?.split(' ').next()?;
                Some(HoldUp::BackOff {
                    delay: delay.parse::<kube::core::Duration>().ok()?.into(),
                    attempt: container["restartCount"].as_u64()?.try_into().ok()?,
                })
            }
            reason => Some(HoldUp::Stuck(reason.to_owned())),
        }
    })
}

impl Source {
    pub(super) fn digest(mut object: DynamicObject) -> Option<Self> {
        let writers = object.metadata.managed_fields.take().unwrap_or_default();
        let wrote_data = writers.iter().filter(|writer| {
            let fields = writer.fields_v1.as_ref().map(|fields| &fields.0);
            fields.is_some_and(|f| {
                ["f:data", "f:binaryData", "f:stringData"].iter().any(|k| f.get(k).is_some())
            })
        });
        let times = wrote_data.filter_map(|writer| writer.time.as_ref());
        let data_changed =
            times.chain(&object.metadata.creation_timestamp).map(|time| time.0).max();
        // kubectl keeps a second copy of the data in an annotation.
        object.metadata.annotations = None;
        let json = serde_json::to_value(object).ok()?;
        Some(Self { fingerprint: Digest::of(json.to_string().as_bytes()), json, data_changed })
    }
}
