//! Keeps a record's parents in step with the API and the runtime.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::wall_clock::WallClock;
use super::workload::Node;
use crate::model::{
    ApiPod, Now, Parent, ParentName, ParentPhase, Record, RevisionId, Run, RuntimePod, WorkloadId,
    keys,
};

/// The kubelet refreshes a mounted Secret at each sync of its pod: its `syncFrequency` of a minute,
/// and up to half as much again of jitter.
const VOLUME_REFRESH: Duration = Duration::from_mins(2);

/// By pod UID.
#[derive(Default)]
pub(super) struct Refreshes(BTreeMap<String, Refresh>);

/// How far the kubelet has come with giving a running parent the Secrets and ConfigMaps of a revision.
struct Refresh {
    revision: RevisionId,
    /// Since when the API and the runtime have answered with that revision assigned. `None` once
    /// that is long enough.
    since: Option<Instant>,
    /// The pod had no sandbox yet, so it starts with them, whatever the clocks say.
    is_from_start: bool,
}

pub(super) fn follow(
    id: &WorkloadId,
    record: &mut Record,
    refreshes: &mut Refreshes,
    node: &Node<'_>,
) {
    let (observed, now) = (node.observed, node.clock.now);
    if observed.runtime.is_none() {
        // Without the runtime the kubelet syncs no pod, and so refreshes no mount.
        let under_way = refreshes.0.values_mut().filter_map(|refresh| refresh.since.as_mut());
        under_way.for_each(|since| *since = now.instant);
    }
    let Some(list) = observed.pods.filter(|list| list.covers(id)) else {
        return refreshes.0.retain(|_, refresh| refresh.since.is_none());
    };
    let mut pods: Vec<ApiPod> = list.pods.iter().filter(|p| p.workload == *id).cloned().collect();
    // An ended replica counts as deleted once pods are seen to be replaced, and never comes back.
    pods.retain(|pod| {
        let known = record.parents.get(&pod.uid);
        let is_parent = known.is_some_and(|it| it.phase != ParentPhase::Terminating);
        !pod.is_ended_replica() || (is_parent && !list.has_pod_made_after(pod))
    });
    if pods.iter().all(|pod| pod.terminating) {
        // The checkpoint hands over to it as to a successor without the annotation.
        let successors = list.pods.iter().filter(|pod| node.rivals.is_successor(id, pod));
        pods.extend(successors.map(|pod| ApiPod { opts_in: false, saved: None, ..pod.clone() }));
    }
    let in_runtime = |uid: &str| observed.runtime?.iter().find(|pod| pod.uid == uid);

    // A deleted parent is remembered while it runs, or it would pass for a new one with no API.
    record.parents.retain(|uid, parent| {
        parent.phase = ParentPhase::Terminating;
        pods.iter().any(|pod| pod.uid == *uid)
            || observed.runtime.is_none()
            || in_runtime(uid).is_some_and(RuntimePod::may_run)
    });
    refreshes.0.retain(|uid, _| record.parents.contains_key(uid));
    for pod in &pods {
        let parent = record.parents.entry(pod.uid.clone()).or_default();
        parent.update(pod);
        let Some(revision) = pod.saved.as_ref().and_then(|saved| saved.revision.as_ref()) else {
            continue;
        };
        if let Some(entry) = record.revisions.iter_mut().find(|s| s.id == *revision) {
            entry.needs_pull_secret = pod.shape.needs_pull_secret;
        }
        let is_unstarted = observed.runtime.is_some() && in_runtime(&pod.uid).is_none();
        let refresh = refreshes.follow(&pod.uid, revision, is_unstarted, now);
        if let Some(runtime) = in_runtime(&pod.uid) {
            let has_other_images = |earlier: &RevisionId| {
                let stored = observed.disk.stored(id, earlier);
                stored.is_some_and(|stored| !stored.shape.images().eq(pod.shape.images()))
            };
            parent.note_run(pod, runtime, refresh, node.wall_clock, has_other_images);
        }
    }

    let asking = pods.iter().filter(|pod| pod.opts_in && !pod.terminating);
    if let Some(newest) = asking.max_by_key(|pod| (!pod.terminal, pod.created, &pod.name)) {
        // A rollout must not be able to make a workload inessential before it has proven itself.
        let proven = record.parents.get(&newest.uid).and_then(|parent| parent.revision.as_ref());
        if newest.role.is_essential() || proven.is_some_and(|revision| record.is_good(revision)) {
            record.role = newest.role;
        }
        if record.own && newest.node_selector.is_empty() {
            // The install manifest selects masters by an affinity, which a DaemonSet's pod loses.
            let role = observed.node.and_then(|node| node.labels.get(keys::CONTROL_PLANE));
            record.node_selector.extend(role.map(|it| (keys::CONTROL_PLANE.into(), it.clone())));
        } else {
            record.node_selector.clone_from(&newest.node_selector);
        }
        if record.state.active().is_none() {
            record.stands_for = ParentName { name: newest.name.clone(), uid: newest.uid.clone() };
        }
    }
}

impl Parent {
    fn update(&mut self, pod: &ApiPod) {
        self.name.clone_from(&pod.name);
        self.created = pod.created;
        self.opted_out = !pod.opts_in;
        self.phase = match pod {
            ApiPod { terminating: true, .. } => ParentPhase::Terminating,
            ApiPod { terminal: true, .. } => ParentPhase::Terminal,
            _ => ParentPhase::Live,
        };
        let Some(saved) = &pod.saved else { return };
        self.fault.clone_from(&saved.fault);
        if saved.revision.is_some() && saved.revision != self.revision {
            self.revision.clone_from(&saved.revision);
            self.retried = false;
        }
    }

    /// Settles what a run started with, once: a later edit of a Secret cannot change the past.
    ///
    /// An edit can still be taken to have run, wrongly, if it came within a second of the sandbox
    /// (the API gives whole seconds), if this node's clock is ahead of the apiserver's or was set
    /// back under an earlier leader, or if the watch was silent when a later edit came.
    fn note_run(
        &mut self,
        pod: &ApiPod,
        runtime: &RuntimePod,
        refresh: &Refresh,
        wall_clock: &WallClock,
        has_other_images: impl Fn(&RevisionId) -> bool,
    ) {
        let containers = pod.shape.long_running().filter_map(|c| runtime.container(&c.name));
        let Some(container) = containers.min_by_key(|c| c.created).map(|c| c.id.clone()) else {
            return;
        };
        if self.run.as_ref().is_some_and(|run| run.container == container) {
            return;
        }
        let data_changed = pod.saved.as_ref().and_then(|saved| saved.data_changed);
        let was_mounted = refresh.is_from_start
            || data_changed.is_none_or(|changed| wall_clock.is_in_order(changed, runtime.created));
        let is_sure = match self.run.as_ref().filter(|run| run.sandbox == runtime.sandbox) {
            None => was_mounted,
            Some(earlier) => {
                let edited_in_place =
                    was_mounted && earlier.started_with.as_ref().is_some_and(has_other_images);
                refresh.since.is_none() || earlier.started_with == self.revision || edited_in_place
            }
        };
        let started_with = self.revision.clone().filter(|_| is_sure);
        self.run = Some(Run { container, sandbox: runtime.sandbox.clone(), started_with });
    }
}

impl Refreshes {
    fn follow(
        &mut self,
        uid: &str,
        revision: &RevisionId,
        is_from_start: bool,
        now: Now,
    ) -> &Refresh {
        let fresh =
            || Refresh { revision: revision.clone(), since: Some(now.instant), is_from_start };
        let refresh = self.0.entry(uid.to_owned()).or_insert_with(fresh);
        if refresh.revision != *revision {
            *refresh = fresh();
        }
        refresh.since.take_if(|since| now.instant - *since >= VOLUME_REFRESH);
        refresh
    }
}
