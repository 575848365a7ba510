//! Observes the apiserver, in the background: nothing that asks here ever waits for it.

mod apiservers;
mod backoff;
mod caller;
mod credentials;
mod deletion;
mod evidence;
mod follower;
mod gates;
mod gathering;
mod kubelet;
mod lease;
mod link;
mod objects;
mod request;
mod retry_after;
mod tokens;
mod trust_bundles;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::jiff::Timestamp;
use kube::api::ApiResource;
use tokio::sync::{Notify, watch};

pub(crate) use self::backoff::Backoff;
pub(crate) use self::caller::Caller;
pub(crate) use self::credentials::{Credentials, KUBELET_FILES, USER_AGENT, client, server};
use self::deletion::Deletion;
use self::follower::{Follower, Query, Selection, View};
use self::gates::Gates;
use self::gathering::Gathering;
pub(crate) use self::kubelet::Kubelet;
pub(crate) use self::lease::Renewals;
use self::link::{Link, Look};
pub(crate) use self::objects::{Pod, Source};
pub(crate) use self::request::{Failure, list_in_pages, untyped, within};
pub(crate) use self::tokens::TokenOrder;
use self::tokens::TokenRequest;
use self::trust_bundles::TrustBundles;
use crate::convert::{ObjectKind, ObjectRef};
use crate::model::{ApiNode, Draft, Evidence, Gate, PodRef, Reach, RuntimePod, WorkloadId};
use crate::observe::task::{self, Task};
use crate::store::Cluster;

pub(crate) struct Api {
    node_name: String,
    namespaces: BTreeSet<String>,
    link: Rc<Link>,
    _looking: Option<Task>,
    all_pods: Follower<Pod>,
    /// For an identity that may not list pods in every namespace.
    pods_by_namespace: Vec<Follower<Pod>>,
    sources: BTreeMap<ObjectRef, Follower<Source>>,
    trust_bundles: Option<TrustBundles>,
    tokens: BTreeMap<TokenOrder, TokenRequest>,
    evidence: BTreeMap<WorkloadId, Gathering>,
    deletion: Option<Deletion>,
    gates: Gates,
    /// When the `kubernetes` Service was made, which the first apiserver on an empty etcd does.
    cluster_created: Option<Follower<Timestamp>>,
}

/// A complete list of this node's pods.
pub(crate) struct Pods {
    pub(crate) listed_at: Instant,
    /// The namespaces that were listed, if not all.
    pub(crate) namespaces: Option<BTreeSet<String>>,
    pub(crate) items: Vec<Rc<Pod>>,
}

pub(crate) enum Fetched {
    Found(Rc<Source>),
    Absent,
    /// With why, once a try has failed.
    Unknown(Option<String>),
}

impl Api {
    /// `wake` is notified of every change.
    pub(crate) fn start(
        kubeconfig: Option<PathBuf>,
        node_name: &str,
        namespaces: BTreeSet<String>,
        wake: Rc<Notify>,
    ) -> Self {
        let api = Self::unconnected(node_name, namespaces, wake);
        let looking = task::spawn(api.link.clone().run(kubeconfig, node_name.to_owned()));
        Self { _looking: Some(looking), ..api }
    }

    /// It makes no request, and so knows nothing.
    pub(crate) fn unconnected(
        node_name: &str,
        namespaces: BTreeSet<String>,
        wake: Rc<Notify>,
    ) -> Self {
        let link = Rc::new(Link::new(wake));
        Self {
            _looking: None,
            all_pods: follow_pods(node_name, None, &link),
            node_name: node_name.to_owned(),
            namespaces,
            link,
            pods_by_namespace: Vec::new(),
            sources: BTreeMap::new(),
            trust_bundles: None,
            tokens: BTreeMap::new(),
            evidence: BTreeMap::new(),
            deletion: None,
            gates: Gates::default(),
            cluster_created: None,
        }
    }

    pub(crate) fn reach(&self) -> Reach {
        match *self.link.look.borrow() {
            Look::Pending => Reach::Unknown,
            Look::Failed => Reach::Away,
            // An identity that may read nothing at all learns nothing from being answered.
            Look::Forbidden if self.list_failure().is_some() => Reach::Away,
            Look::Found { .. } | Look::NoSuchNode | Look::Forbidden => Reach::Answers,
        }
    }

    pub(crate) fn node(&self) -> Option<ApiNode> {
        let (uid, labels) = match self.link.look.borrow().clone() {
            Look::Found { uid, labels, .. } => (Some(uid), labels),
            Look::NoSuchNode => (None, BTreeMap::new()),
            Look::Pending | Look::Forbidden | Look::Failed => return None,
        };
        let cluster_created = match self.cluster_created.as_ref().map(Follower::view).as_deref() {
            Some(View::Listed { objects, .. }) => objects.values().next().map(|created| **created),
            _ => None,
        };
        let is_shutting_down = self.kubelet().is_some_and(|kubelet| kubelet.is_shutting_down);
        Some(ApiNode {
            name: self.node_name.clone(),
            uid,
            labels,
            cluster_created,
            is_shutting_down,
        })
    }

    pub(crate) fn kubelet(&self) -> Option<Kubelet> {
        if let Look::Found { kubelet, .. } = *self.link.look.borrow() {
            Some(kubelet)
        } else {
            None
        }
    }

    pub(crate) fn want_cluster_age(&mut self, is_wanted: bool) {
        let follow = || {
            let query = Query {
                resource: ApiResource::erase::<core::Service>(&()),
                namespace: Some(apiservers::NAMESPACE.to_owned()),
                selection: Selection::Named(apiservers::SERVICE.to_owned()),
            };
            Follower::start(query, |s| Some(s.metadata.creation_timestamp?.0), &self.link)
        };
        self.cluster_created =
            is_wanted.then(|| self.cluster_created.take().unwrap_or_else(follow));
    }

    /// Looks whether the jobs of these workloads are done, and of no others.
    pub(crate) fn want_evidence(
        &mut self,
        wanted: &BTreeSet<WorkloadId>,
        revision_of: impl Fn(&WorkloadId) -> Option<Draft>,
    ) {
        self.evidence.retain(|id, _| wanted.contains(id));
        for id in wanted {
            if !self.evidence.contains_key(id)
                && let Some(revision) = revision_of(id)
            {
                self.evidence.insert(id.clone(), Gathering::start(revision, self.link.clone()));
            }
        }
    }

    /// Off the host's network, a Lease's holder is known by its pod's name.
    pub(crate) fn set_local_pods(&self, pods: &[RuntimePod]) {
        self.link.local_pods.replace(Some(pods.iter().map(|pod| pod.name.clone()).collect()));
    }

    pub(crate) fn evidence(&self) -> BTreeMap<WorkloadId, Evidence> {
        self.evidence.iter().filter_map(|(id, all)| Some((id.clone(), all.fresh()?))).collect()
    }

    pub(crate) fn want_deletion(&mut self, pod: Option<PodRef>) {
        if self.deletion.as_ref().map(|deletion| &deletion.pod) != pod.as_ref() {
            self.deletion = pod.map(|pod| Deletion::start(pod, self.link.clone()));
        }
    }

    pub(crate) fn is_deletion_refused(&self) -> bool {
        self.deletion.as_ref().is_some_and(|deletion| deletion.is_refused.get())
    }

    pub(crate) fn want_gates(&mut self, wanted: BTreeMap<PodRef, Gate>) {
        self.gates.want(wanted, &self.link);
    }

    pub(crate) fn is_gate_refused(&self) -> bool {
        self.gates.is_refused()
    }

    pub(crate) fn cluster(&self) -> Cluster {
        let connection = self.link.connection.borrow();
        Cluster {
            authorities: connection
                .as_ref()
                .map(|(_, c)| c.authorities.clone())
                .unwrap_or_default(),
            node_uid: match &*self.link.look.borrow() {
                Look::Found { uid, .. } => Some(uid.clone()),
                _ => None,
            },
        }
    }

    pub(crate) fn server(&self) -> Option<(String, u16)> {
        self.link.connection.borrow().as_ref().map(|(_, c)| server(&c.config))
    }

    pub(crate) fn caller(&self) -> Caller {
        Caller(self.link.clone())
    }

    /// Holds a client while the API answers.
    pub(crate) fn session(&self) -> watch::Receiver<Option<kube::Client>> {
        self.link.session.subscribe()
    }

    /// While in doubt the API is looked at more often.
    pub(crate) fn set_doubt(&self, in_doubt: bool) {
        if in_doubt && !self.link.in_doubt.get() {
            self.look_now();
        }
        self.link.in_doubt.set(in_doubt);
    }

    pub(crate) fn look_now(&self) {
        self.link.prompt.notify_one();
    }

    pub(crate) fn pods(&mut self) -> Option<Pods> {
        match &*self.all_pods.view() {
            View::Listed { .. } => self.pods_by_namespace.clear(),
            View::Failed(Failure { code: Some(403), .. }) if self.pods_by_namespace.is_empty() => {
                let follow = |namespace| follow_pods(&self.node_name, Some(namespace), &self.link);
                self.pods_by_namespace = self.namespaces.iter().map(follow).collect();
            }
            _ => {}
        }
        let is_partial = !self.pods_by_namespace.is_empty();
        let namespaces = is_partial.then(|| self.namespaces.clone());
        let mut all = Pods { listed_at: Instant::now(), namespaces, items: Vec::new() };
        for follower in self.pod_followers() {
            let View::Listed { at, objects } = &*follower.view() else { return None };
            all.listed_at = all.listed_at.min(*at);
            all.items.extend(objects.values().cloned());
        }
        // Under a wrong node name, every pod would seem to have been deleted.
        let is_wrong_node = all.items.is_empty() && *self.link.look.borrow() == Look::NoSuchNode;
        (!is_wrong_node).then_some(all)
    }

    /// Why there is no list of pods, if a try has failed.
    pub(crate) fn list_failure(&self) -> Option<String> {
        self.pod_followers().iter().find_map(|follower| match &*follower.view() {
            View::Failed(failure) => Some(failure.why.clone()),
            _ => None,
        })
    }

    pub(crate) fn relist(&self) {
        self.pod_followers().iter().for_each(Follower::relist);
    }

    /// Replaces every watch, for when one seems to have gone silent.
    pub(crate) fn relist_all(&self) {
        self.relist();
        self.sources.values().for_each(Follower::relist);
    }

    fn pod_followers(&self) -> &[Follower<Pod>] {
        match self.pods_by_namespace.as_slice() {
            [] => std::slice::from_ref(&self.all_pods),
            by_namespace => by_namespace,
        }
    }

    /// Watches these objects, and no others.
    pub(crate) fn want_sources(&mut self, wanted: BTreeSet<ObjectRef>) {
        self.sources.retain(|object, _| wanted.contains(object));
        self.trust_bundles.take_if(|_| !wanted.contains(&ObjectRef::TRUST_BUNDLES));
        for object in wanted {
            let resource = match object.kind {
                ObjectKind::Secret => ApiResource::erase::<core::Secret>(&()),
                ObjectKind::ConfigMap => ApiResource::erase::<core::ConfigMap>(&()),
                ObjectKind::TrustBundles => {
                    self.trust_bundles.get_or_insert_with(|| TrustBundles::follow(&self.link));
                    continue;
                }
            };
            self.sources.entry(object).or_insert_with_key(
                |ObjectRef { namespace, name, .. }| {
                    let (namespace, selection) =
                        (Some(namespace.clone()), Selection::Named(name.clone()));
                    Follower::start(
                        Query { resource, namespace, selection },
                        Source::digest,
                        &self.link,
                    )
                },
            );
        }
    }

    pub(crate) fn source(&self, object: &ObjectRef) -> Fetched {
        if object.kind == ObjectKind::TrustBundles {
            return self.trust_bundles.as_ref().map_or(Fetched::Unknown(None), TrustBundles::list);
        }
        match self.sources.get(object).map(Follower::view).as_deref() {
            Some(View::Listed { objects, .. }) => {
                let found = objects.get(&format!("{}/{}", object.namespace, object.name));
                found.cloned().map_or(Fetched::Absent, Fetched::Found)
            }
            Some(View::Failed(failure)) => Fetched::Unknown(Some(failure.why.clone())),
            Some(View::Pending) | None => Fetched::Unknown(None),
        }
    }

    /// Asks for these tokens, and forgets all others.
    pub(crate) fn want_tokens(&mut self, wanted: BTreeSet<TokenOrder>) {
        self.tokens.retain(|order, _| wanted.contains(order));
        for order in wanted {
            let start = |order: &TokenOrder| TokenRequest::start(order.clone(), self.link.clone());
            self.tokens.entry(order).or_insert_with_key(start);
        }
    }

    /// The token, or why the last try for it failed.
    pub(crate) fn token(&self, order: &TokenOrder) -> Option<Result<String, String>> {
        self.tokens.get(order)?.outcome.borrow().clone()
    }
}

fn follow_pods(node_name: &str, namespace: Option<&String>, link: &Rc<Link>) -> Follower<Pod> {
    let query = Query {
        resource: ApiResource::erase::<core::Pod>(&()),
        namespace: namespace.cloned(),
        selection: Selection::OnNode(node_name.to_owned()),
    };
    Follower::start(query, Pod::digest, link)
}
