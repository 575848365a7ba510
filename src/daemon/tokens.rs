//! Keeps one workload's tokens fresh, and bound to its newest parent.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::host::Host;
use crate::model::pod::{items, text};
use crate::model::{Claims, Draft, LiveContent, LiveFile, Problem, Reason, TokenSpec, pod};
use crate::observe::api::{Pod, TokenOrder};
use crate::store::{self, Store};

/// A tenth of the shortest lifetime. It also bounds renewals when the node's clock is wrong.
const CHECK_EVERY: Duration = Duration::from_mins(1);
/// As the kubelet does.
const OLDEST: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default)]
pub(super) struct Tokens {
    /// By live folder.
    due: BTreeMap<String, Due>,
    checked: Option<Instant>,
}

struct Due {
    file: LiveFile,
    order: TokenOrder,
    /// What is on disk will not work, rather than just being old.
    is_unusable: bool,
    fault: Option<Problem>,
}

impl Tokens {
    /// Stores the tokens that have come. Returns whether `draft` has all of its own.
    pub(super) fn renew(
        &mut self,
        parent: &Pod,
        draft: Option<&Draft>,
        host: &impl Host,
        store: &mut Store,
    ) -> bool {
        let (id, now) = (&parent.summary.workload, host.now());
        if draft.is_some()
            || self.checked.is_none_or(|checked| now.instant - checked >= CHECK_EVERY)
        {
            self.checked = Some(now.instant);
            self.find_due(parent, draft, store, now.wall);
        }
        self.due.retain(|folder, due| {
            let stored = match host.token(&due.order) {
                None => return true,
                Some(Ok(token)) => store
                    .write_live(id, folder, &due.file, token.as_bytes())
                    .map_err(|e| store::fault(&e)),
                Some(Err(why)) => Err(Reason::TokenMissing.because(format!(
                    "The checkpoint has no valid token for the service account {} ({why}). Let the \
                     checkpointer's identity create its tokens.",
                    due.order.spec.service_account
                ))),
            };
            due.fault = stored.err();
            due.fault.is_some()
        });
        let mut needed = draft.into_iter().flat_map(|draft| draft.snapshot.live.keys());
        !needed.any(|folder| self.due.get(folder).is_some_and(|due| due.is_unusable))
    }

    fn find_due(&mut self, parent: &Pod, draft: Option<&Draft>, store: &Store, now: Timestamp) {
        let summary = &parent.summary;
        let mut files = store.live_files(&summary.workload);
        files.extend(draft.into_iter().flat_map(|draft| &draft.snapshot.live));
        let mut earlier = std::mem::take(&mut self.due);
        for (folder, file) in files {
            let LiveContent::Token(spec) = &file.content else { continue };
            if !can_be_given(&parent.json, spec) {
                continue;
            }
            let stored =
                store.read_live(&summary.workload, folder).filter(|token| !token.is_empty());
            let claims = stored.as_deref().and_then(Claims::of);
            let is_unusable = stored.is_none()
                || claims.as_ref().is_some_and(|claims| {
                    claims.expires <= now
                        || claims.pod_uid.as_ref().is_some_and(|uid| *uid != summary.uid)
                });
            if is_unusable || claims.is_none_or(|claims| is_old(&claims, spec, now)) {
                let order = TokenOrder {
                    namespace: summary.workload.namespace.clone(),
                    pod_name: summary.name.clone(),
                    pod_uid: summary.uid.clone(),
                    spec: spec.clone(),
                };
                let fault = earlier.remove(folder).and_then(|due| due.fault);
                self.due
                    .insert(folder.clone(), Due { file: file.clone(), order, is_unusable, fault });
            }
        }
    }

    pub(super) fn orders(&self) -> impl Iterator<Item = &TokenOrder> {
        self.due.values().map(|due| &due.order)
    }

    pub(super) fn fault(&self) -> Option<Problem> {
        self.due.values().filter(|due| due.is_unusable).find_map(|due| due.fault.clone())
    }
}

/// A node is given only a token of the pod's own account, and since 1.33 only for an audience that
/// one of the pod's volumes names. An older revision may mount others.
fn can_be_given(parent: &Value, spec: &TokenSpec) -> bool {
    let sources = items(&parent["spec"]["volumes"]).flat_map(|v| items(&v["projected"]["sources"]));
    let mut tokens = sources.filter_map(|source| source.get("serviceAccountToken"));
    spec.service_account == pod::service_account(parent)
        && tokens.any(|token| text(&token["audience"]) == spec.audience.as_deref().unwrap_or(""))
}

/// By the lifetime that was asked for: the apiserver stretches the default token's to a year, and
/// counts its use after the hour as stale.
fn is_old(claims: &Claims, spec: &TokenSpec, now: Timestamp) -> bool {
    let asked = SignedDuration::from_secs(spec.expiration_seconds);
    let lifetime = claims.expires.duration_since(claims.issued).min(asked);
    now.duration_since(claims.issued).abs() >= (lifetime / 10 * 7).min(OLDEST)
}
