//! Refuses a kind that no cluster serves, or a misspelt workload would pass the guard unseen.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::model::pod::text;

/// All that is served from a group with no dot in its name, which no custom resource can have.
const BUILT_IN: [(&str, &str); 6] = [
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("batch/v1", "CronJob Job"),
    ("policy/v1", "PodDisruptionBudget"),
    (
        "v1",
        "Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node \
         PersistentVolume PersistentVolumeClaim Pod PodTemplate ReplicationController \
         ResourceQuota Secret Service ServiceAccount",
    ),
];

pub(super) fn check(object: &Value) -> Result<()> {
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let has = |kinds: &str, is: &dyn Fn(&str) -> bool| kinds.split(' ').any(is);
    if BUILT_IN.iter().any(|(its, kinds)| *its == version && has(kinds, &|it| it == kind)) {
        return Ok(());
    }
    let meant = BUILT_IN.iter().find(|(_, kinds)| has(kinds, &|it| it.eq_ignore_ascii_case(kind)));
    let group = version.split_once('/').map_or("", |(group, _)| group);
    // Kubernetes' own groups have only one namesake of these kinds.
    let is_reserved = group.ends_with(".k8s.io") && meant.is_some() && kind != "Event";
    match meant {
        _ if group.contains('.') && !is_reserved => Ok(()),
        Some((usual, _)) if *usual != version => {
            bail!("the apiVersion {version} has no kind {kind:?}; that is in {usual}")
        }
        _ => bail!("{version} has no kind {kind:?}; check the apiVersion and the kind"),
    }
}
