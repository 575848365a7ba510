//! Gives each workload's newest parent a revision, as soon as all that it refers to is in hand.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use super::address;
use super::host::Host;
use super::own_apiserver::OwnApiserver;
use super::tokens::Tokens;
use super::writers::{Write, Writers};
use crate::convert::{Lookup, NoteKind, ObjectRef, Obstacle};
use crate::model::{
    Decision, DecisionKind, Draft, Now, ParentName, Problem, Reason, Records, RevisionId, Role,
    Saved, WorkloadId, pod,
};
use crate::observe::api::{Fetched, Pod, TokenOrder};
use crate::plan::Identity;
use crate::store::{self, Save, Store};
use crate::{convert, observe};

/// Objects and tokens come within milliseconds. A wait is worth reporting only after this long.
const PATIENCE: Duration = Duration::from_secs(5);
/// Converting many workloads must not hold up a handover: what is left waits for the next pass.
const TIME_SLICE: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Saver {
    attempts: BTreeMap<WorkloadId, Attempt>,
    /// The next pass should not wait.
    pub(super) has_more_to_do: bool,
}

/// What a save reads and writes.
pub(super) struct SaveContext<'a, H> {
    pub(super) host: &'a H,
    /// The one in the daemon's kubeconfig.
    pub(super) server: Option<&'a (String, u16)>,
    pub(super) store: &'a mut Store,
    pub(super) writers: &'a mut Writers,
    pub(super) records: &'a mut Records,
    pub(super) identity: &'a Identity,
    pub(super) own_apiserver: &'a mut OwnApiserver,
    pub(super) decisions: Vec<Decision>,
}

struct Attempt {
    parent: Rc<Pod>,
    references: BTreeSet<ObjectRef>,
    /// The versions of all that the last conversion read.
    inputs: Vec<String>,
    stage: Stage,
    /// The plan must hear how a write ended before the next begins, or it might never.
    has_news: bool,
    /// Those that have waited longest go first.
    last_advanced: Option<Instant>,
    /// Since when it has gone without a revision.
    unsaved_since: Instant,
    data_changed: Option<Timestamp>,
    tokens: Tokens,
    /// The last fault that was made a decision of.
    reported: Option<Problem>,
}

enum Stage {
    New,
    Blocked(Obstacle),
    Converted { draft: Box<Draft>, warnings: Vec<String> },
    Writing { warnings: Vec<String> },
    Unwritten { fault: Problem, at: Instant },
    Saved(RevisionId),
}

impl Saver {
    pub(super) fn save(
        &mut self,
        parents: BTreeMap<WorkloadId, Rc<Pod>>,
        context: &mut SaveContext<'_, impl Host>,
    ) {
        let began = context.host.now().instant;
        self.attempts.retain(|id, attempt| {
            parents.get(id).is_some_and(|parent| parent.summary.uid == attempt.parent.summary.uid)
        });
        for (id, parent) in parents {
            let attempt = self.attempts.entry(id).or_insert_with(|| Attempt::new(&parent, began));
            attempt.parent = parent;
        }

        let (host, has_news) = (context.host, self.attempts.values().any(|a| a.has_news));
        let has_time = || host.now().instant - began < TIME_SLICE;
        let mut attempts: Vec<_> = self.attempts.values_mut().collect();
        attempts.sort_by_key(|attempt| attempt.last_advanced);
        for attempt in attempts.into_iter().take_while(|_| has_time()) {
            attempt.advance(context);
        }
        self.has_more_to_do = has_news || !has_time();
    }

    pub(super) fn sources(&self) -> BTreeSet<ObjectRef> {
        self.attempts.values().flat_map(|attempt| &attempt.references).cloned().collect()
    }

    pub(super) fn token_orders(&self) -> BTreeSet<TokenOrder> {
        self.attempts.values().flat_map(|attempt| attempt.tokens.orders()).cloned().collect()
    }

    /// A save counts even if its parent has gone meanwhile: it began while that was the newest.
    pub(super) fn finish(
        &mut self,
        id: &WorkloadId,
        performed: Result<Save>,
        context: &mut SaveContext<'_, impl Host>,
    ) {
        let saved = performed.and_then(|save| context.finish(id, save));
        if let Some(attempt) = self.attempts.get_mut(id)
            && matches!(attempt.stage, Stage::Writing { .. })
        {
            attempt.conclude(saved, context);
            attempt.has_news = true;
        }
    }

    pub(super) fn outcome(&self, id: &WorkloadId, uid: &str, now: Now) -> Option<Saved> {
        self.attempts.get(id).filter(|attempt| attempt.parent.summary.uid == uid)?.outcome(now)
    }
}

impl<H> SaveContext<'_, H> {
    /// Where a parent's checkpoint is to find the API.
    fn server_for(&mut self, parent: &Pod) -> Option<(String, u16)> {
        let (pod, id) = (&parent.summary, &parent.summary.workload);
        let (host, port) = self.server?.clone();
        let is_this_node = self
            .store
            .header()
            .address
            .is_some_and(|address| host.trim_matches(['[', ']']) == address.to_string());
        // The control plane and the checkpointer must outlive this node's apiserver on a demotion.
        let is_own = self.identity.is_pod(&id.namespace, &pod.name)
            || self.records.get(id).is_some_and(|record| record.own);
        let may_raise_address = pod.shape.host_network
            && !(is_this_node || is_own || matches!(pod.role, Role::ControlPlane(_)))
            && pod::containers(&parent.json).any(convert::is_api_client);
        let own = may_raise_address.then(|| self.own_apiserver.find(self.store));
        own.flatten().or(Some((host, port)))
    }

    /// Gives the revision, and whether it was not the newest before.
    fn finish(&mut self, id: &WorkloadId, save: Save) -> Result<(RevisionId, bool)> {
        let record = self.records.entry(id.clone()).or_default();
        let earlier = record.assigned().map(|entry| entry.id.clone());
        let revision = self.store.finish_save(save, record)?;
        let is_new = earlier.as_ref() != Some(&revision);
        Ok((revision, is_new))
    }
}

impl Attempt {
    fn new(parent: &Rc<Pod>, now: Instant) -> Self {
        Self {
            parent: parent.clone(),
            // A pod's volumes and variables cannot be edited.
            references: convert::references(&parent.json),
            inputs: Vec::new(),
            stage: Stage::New,
            has_news: false,
            last_advanced: None,
            unsaved_since: now,
            data_changed: None,
            tokens: Tokens::default(),
            reported: None,
        }
    }

    fn advance(&mut self, context: &mut SaveContext<'_, impl Host>) {
        let now = context.host.now();
        self.last_advanced = Some(now.instant);
        let is_free = !context.writers.is_busy(&self.parent.summary.workload);
        if is_free && !std::mem::take(&mut self.has_news) {
            self.convert_if_changed(context);
        }
        let draft =
            if let Stage::Converted { draft, .. } = &self.stage { Some(&**draft) } else { None };
        let has_tokens = self.tokens.renew(&self.parent, draft, context.host, context.store);
        // A checkpoint without its token is better than none, and status says what it lacks.
        if is_free && (has_tokens || now.instant - self.unsaved_since >= PATIENCE) {
            self.write(context);
        }
        let Some(Saved { fault, .. }) = self.outcome(now) else { return };
        if let Some(new) = fault.as_ref().filter(|_| fault != self.reported) {
            let kind =
                if new.is(Reason::Refused) { DecisionKind::Refused } else { DecisionKind::Warning };
            context.decisions.push(decision(&self.parent, kind, &new.message));
        }
        self.reported = fault;
    }

    fn convert_if_changed(&mut self, context: &mut SaveContext<'_, impl Host>) {
        let (server, address) = (context.server_for(&self.parent), context.store.header().address);
        let fetched: BTreeMap<_, _> =
            self.references.iter().map(|r| (r, context.host.source(r))).collect();
        let version =
            |json: &serde_json::Value| pod::text(&json["metadata"]["resourceVersion"]).to_owned();
        let versions = fetched.values().map(|fetched| match fetched {
            Fetched::Found(source) => source.fingerprint.short().to_owned(),
            Fetched::Absent => "absent".to_owned(),
            Fetched::Unknown(why) => format!("unknown: {why:?}"),
        });
        let configs = &context.host.runtime().images.configs;
        let images: Vec<_> = self.parent.summary.shape.images().map(|i| configs.get(i)).collect();
        let rest = [version(&self.parent.json), format!("{server:?} {address:?} {images:?}")];
        let inputs: Vec<String> = versions.chain(rest).collect();
        if inputs == self.inputs && !self.must_be_redone(context) {
            return;
        }
        self.inputs = inputs;
        if matches!(self.stage, Stage::Saved(_)) {
            self.unsaved_since = context.host.now().instant;
        }

        let sources =
            fetched.values().filter_map(|f| if let Fetched::Found(s) = f { Some(s) } else { None });
        self.data_changed = sources.filter_map(|source| source.data_changed).max();
        let objects = |object: &ObjectRef| match fetched.get(object) {
            Some(Fetched::Found(source)) => Lookup::Found(&source.json),
            Some(Fetched::Absent) => Lookup::Absent,
            Some(Fetched::Unknown(_)) | None => Lookup::Unknown,
        };
        let api_server = server.as_ref().map(|(host, port)| (host.as_str(), *port));
        let inputs = convert::Context { objects: &objects, images: configs, api_server };
        // A pod has no status until the kubelet takes it up, and must convert the same before.
        let mut json = self.parent.json.clone();
        if let Some(reported) = self.parent.address.or(address) {
            let api_host = api_server.map(|(host, _)| host);
            let address = address::present(reported, api_host, observe::address::is_local);
            json["status"] = serde_json::json!({"hostIP": address});
        }
        self.stage = match convert::convert(&json, &inputs) {
            Ok(conversion) => {
                let warnings =
                    conversion.notes.iter().filter(|note| note.kind == NoteKind::Warning);
                let warnings =
                    warnings.map(|note| format!("{}: {}", note.field, note.why)).collect();
                Stage::Converted { draft: Box::new(conversion.draft), warnings }
            }
            Err(Obstacle::Waiting(what)) => {
                let why = fetched
                    .values()
                    .find_map(|f| if let Fetched::Unknown(why) = f { why.as_ref() } else { None });
                Stage::Blocked(Obstacle::Waiting(
                    why.map_or(what.clone(), |why| format!("{what} ({why})")),
                ))
            }
            Err(obstacle) => Stage::Blocked(obstacle),
        };
    }

    /// The revision has been damaged or erased, or its write has failed or been cancelled.
    fn must_be_redone(&self, context: &SaveContext<'_, impl Host>) -> bool {
        match &self.stage {
            Stage::Saved(revision) => {
                !context.store.is_whole(&self.parent.summary.workload, revision)
            }
            Stage::Unwritten { at, .. } => context.host.now().instant - *at >= RETRY_AFTER,
            Stage::Writing { .. } => true,
            Stage::New | Stage::Blocked(_) | Stage::Converted { .. } => false,
        }
    }

    fn write(&mut self, context: &mut SaveContext<'_, impl Host>) {
        let draft = match std::mem::replace(&mut self.stage, Stage::New) {
            Stage::Converted { draft, warnings } => {
                self.stage = Stage::Writing { warnings };
                draft
            }
            other => return self.stage = other,
        };
        let id = &self.parent.summary.workload;
        let record = context.records.entry(id.clone()).or_default();
        if record.revisions.is_empty() {
            record.role = draft.snapshot.role;
        }
        let saved = match context.store.begin_save(*draft, context.host.now().wall) {
            Ok(save) if save.writes() => {
                match context.writers.start(id, Write::Save(save.into()), context.store) {
                    Ok(()) => return,
                    Err(error) => Err(error),
                }
            }
            begun => begun.and_then(|save| context.finish(id, save)),
        };
        self.conclude(saved, context);
    }

    fn conclude(
        &mut self,
        saved: Result<(RevisionId, bool)>,
        context: &mut SaveContext<'_, impl Host>,
    ) {
        let (decisions, at) = (&mut context.decisions, context.host.now().instant);
        if let (Ok((revision, true)), Stage::Writing { warnings }) = (&saved, &self.stage) {
            let note = |kind, why: &str| decision(&self.parent, kind, why);
            decisions.push(note(DecisionKind::Saved, &format!("revision {revision} is on disk")));
            decisions.extend(warnings.iter().map(|warning| note(DecisionKind::Warning, warning)));
        }
        self.stage = match saved {
            Ok((revision, _)) => Stage::Saved(revision),
            Err(error) => Stage::Unwritten { fault: store::fault(&error), at },
        };
    }

    /// `None` while it is too early to say.
    fn outcome(&self, now: Now) -> Option<Saved> {
        let earlier_stays = |reason: Reason, why: &str| {
            Some(reason.because(format!(
                "The parent is not saved, and any earlier revision stays. {why}."
            )))
        };
        let (revision, fault) = match &self.stage {
            Stage::Saved(revision) => (Some(revision.clone()), self.tokens.fault()),
            Stage::Unwritten { fault, .. } => (None, Some(fault.clone())),
            Stage::Blocked(Obstacle::Refused(why)) => (None, earlier_stays(Reason::Refused, why)),
            Stage::Blocked(Obstacle::Missing(why)) => {
                (None, earlier_stays(Reason::ObjectMissing, why))
            }
            Stage::Blocked(Obstacle::Waiting(why))
                if now.instant - self.unsaved_since >= PATIENCE =>
            {
                (None, earlier_stays(Reason::ObjectUnavailable, why))
            }
            Stage::New
            | Stage::Blocked(Obstacle::Waiting(_))
            | Stage::Converted { .. }
            | Stage::Writing { .. } => return None,
        };
        Some(Saved { revision, data_changed: self.data_changed, fault })
    }
}

pub(super) fn decision(pod: &Pod, kind: DecisionKind, why: &str) -> Decision {
    let summary = &pod.summary;
    let parent = ParentName { name: summary.name.clone(), uid: summary.uid.clone() };
    Decision { workload: summary.workload.clone(), parent, kind, why: why.to_owned() }
}
