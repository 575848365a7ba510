//! A node's status: what `status` prints, what the Node's annotation holds and what the metrics
//! count. Its fields are an interface. Nothing in it changes merely because time passes, a
//! certificate's warning and expiry aside.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{
    Crash, Finding, Observed, Problem, Record, Rehearsed, RevisionId, ServedBy, Since, WorkloadId,
};
use crate::plan::{self, Daemon, Facts, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct NodeStatus {
    pub(crate) node: String,
    pub(crate) safe_to_reboot: bool,
    /// Why it is not safe.
    pub(crate) reasons: Vec<Finding>,
    pub(crate) warnings: Vec<Finding>,
    pub(crate) paused: bool,
    pub(crate) kubelet_certificate_expiry: Option<Timestamp>,
    pub(crate) workloads: Vec<WorkloadStatus>,
}

/// Words are text, so that a newer version's annotation can be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct WorkloadStatus {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) kind: String,
    pub(crate) essential: bool,
    /// This is the checkpointer's own workload.
    pub(crate) own: bool,
    pub(crate) state: String,
    pub(crate) assigned: Option<RevisionId>,
    pub(crate) active: Option<RevisionId>,
    pub(crate) served_by: String,
    /// Otherwise all that is known of what serves is that it runs.
    pub(crate) has_probe: bool,
    pub(crate) last_known_good: Option<RevisionId>,
    pub(crate) error: Option<Problem>,
    pub(crate) crash: Option<CrashStatus>,
    /// Why a component's copies take turns at their port, with an outage each time.
    pub(crate) not_steered: Option<String>,
    pub(crate) since: Since,
    /// The earliest.
    pub(crate) certificate_expiry: Option<Timestamp>,
    pub(crate) revisions: Vec<RevisionStatus>,
    pub(crate) parents: Vec<ParentStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct ParentStatus {
    pub(crate) name: String,
    /// What it would start with now.
    pub(crate) revision: Option<RevisionId>,
    pub(crate) started_with: Option<RevisionId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct CrashStatus {
    #[serde(flatten)]
    pub(crate) crash: Crash,
    /// Only `status` on the node fills these in.
    pub(crate) log_path: Option<String>,
    pub(crate) last_line: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RevisionStatus {
    pub(crate) id: RevisionId,
    pub(crate) verdict: String,
    #[serde(default)]
    pub(crate) rehearsed: Option<Rehearsed>,
}

impl NodeStatus {
    pub(crate) fn of(node: &str, facts: &Facts<'_>) -> Self {
        let Verdict { reasons, warnings } = Verdict::of(facts);
        let workloads = facts.records.iter();
        Self {
            node: node.to_owned(),
            safe_to_reboot: reasons.is_empty(),
            reasons,
            warnings,
            paused: facts.disk.orders.pause.is_some(),
            kubelet_certificate_expiry: facts.credentials.earliest_expiry(None),
            workloads: workloads.map(|(id, r)| WorkloadStatus::of(id, r, facts)).collect(),
        }
    }

    pub(crate) fn mark_unsafe(&mut self, problem: Problem) {
        self.safe_to_reboot = false;
        self.reasons.insert(0, problem.about_node());
    }
}

impl WorkloadStatus {
    fn of(id: &WorkloadId, record: &Record, facts: &Facts<'_>) -> Self {
        let stored = record.status.clone();
        let revisions = (record.revisions.iter()).map(|r| RevisionStatus {
            id: r.id.clone(),
            verdict: r.verdict().to_owned(),
            rehearsed: r.rehearsed.clone(),
        });
        let parents = record.asking_parents().map(|(_, parent)| ParentStatus {
            name: parent.name.clone(),
            revision: parent.revision.clone(),
            started_with: parent.run.as_ref().and_then(|run| run.started_with.clone()),
        });
        let mut status = Self {
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            kind: id.kind.as_str().to_owned(),
            essential: record.role.is_essential(),
            own: record.own,
            state: record.state.name().to_owned(),
            assigned: stored.assigned,
            active: stored.active,
            served_by: word(stored.served_by).to_owned(),
            last_known_good: stored.last_known_good,
            error: stored.error,
            has_probe: false,
            crash: stored.crash.map(|crash| CrashStatus { crash, ..CrashStatus::default() }),
            not_steered: stored.not_steered,
            since: stored.since,
            certificate_expiry: facts.credentials.earliest_expiry(Some(id)),
            revisions: revisions.collect(),
            parents: parents.collect(),
        };
        if matches!(facts.daemon, Daemon::Absent) {
            let observed = facts.runtime.map(|pods| Observed::without_api(facts.disk, Some(pods)));
            let running =
                observed.map(|seen| plan::served_by((id, record), facts.records, seen, facts.now));
            let (by, active) = running.map_or(("unknown", None), |(by, active)| (word(by), active));
            status.correct(by, active);
        }
        let active = status.active.as_ref().and_then(|revision| facts.disk.stored(id, revision));
        status.has_probe = active.is_some_and(|stored| stored.shape.has_probe());
        status
    }

    /// Nobody saw when these changed.
    fn correct(&mut self, served_by: &str, active: Option<RevisionId>) {
        if self.served_by != served_by {
            (self.served_by, self.since.served_by) = (served_by.to_owned(), None);
        }
        if self.active != active {
            (self.active, self.since.active) = (active, None);
        }
    }

    pub(crate) fn id(&self) -> String {
        format!("{}/{}/{}", self.namespace, self.kind, self.name)
    }
}

fn word(served_by: ServedBy) -> &'static str {
    match served_by {
        ServedBy::Parent => "parent",
        ServedBy::Checkpoint => "checkpoint",
        ServedBy::None => "none",
    }
}
