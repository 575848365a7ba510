//! All that a pass needs from outside the store. A real machine provides it, and so does the simulation.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use crate::convert::ObjectRef;
use crate::model::{
    ApiNode, Evidence, Gate, Images, Now, PodRef, PortView, ProbeResult, ProbeTarget, Reach,
    RuntimePod, Steering, WorkloadId,
};
use crate::observe::api::{Fetched, Pods, TokenOrder};
use crate::store::Store;

/// Only the runtime is ever waited for. The API's answers are those that have already come.
pub(crate) trait Host {
    fn now(&self) -> Now;

    fn api(&mut self) -> ApiView;

    /// Of [`Wants::sources`].
    fn source(&self, object: &ObjectRef) -> Fetched;

    /// Of [`Wants::tokens`]: the token, or why the last try for it failed.
    fn token(&self, order: &TokenOrder) -> Option<Result<String, String>>;

    async fn ask_runtime(&mut self, query: RuntimeQuery<'_>);

    /// As of the last [`Host::ask_runtime`].
    fn runtime(&self) -> RuntimeView<'_>;

    /// New connections go where these say, until the next pass says otherwise.
    fn steer(&mut self, ports: BTreeMap<u16, Steering>);

    /// Only begins to. A stop that fails is asked for again by the next plan.
    async fn stop(&mut self, containers: &[(String, Duration)]);

    async fn remove_exited(&mut self, pod_uid: &str, container_name: &str);

    /// Keeps these coming until the next pass, and nothing else.
    fn follow(&mut self, wants: Wants, store: &Store);
}

pub(crate) struct ApiView {
    pub(crate) reach: Reach,
    pub(crate) node: Option<ApiNode>,
    pub(crate) pods: Option<Pods>,
    /// The host and port in the daemon's kubeconfig.
    pub(crate) server: Option<(String, u16)>,
    pub(crate) evidence: BTreeMap<WorkloadId, Evidence>,
    /// Of [`Wants::deletion`].
    pub(crate) is_deletion_refused: bool,
    /// Of [`Wants::gates`].
    pub(crate) is_gate_refused: bool,
}

pub(crate) struct RuntimeQuery<'a> {
    /// The UIDs of pods that matter though they may not ask for a checkpoint.
    pub(crate) pods: BTreeSet<&'a str>,
    /// Each with whether its configuration matters.
    pub(crate) images: BTreeMap<&'a str, bool>,
    /// Those that may be shared.
    pub(crate) ports: BTreeSet<u16>,
    /// Older answers about images will do, and about ports while no container changes.
    pub(crate) is_at_rest: bool,
    /// The node's address as last heard from the API.
    pub(crate) address: Option<IpAddr>,
}

pub(crate) struct RuntimeView<'a> {
    /// `Err` says why the runtime did not answer.
    pub(crate) pods: Result<&'a [RuntimePod], &'a str>,
    pub(crate) images: &'a Images,
    /// By container ID.
    pub(crate) probes: BTreeMap<String, ProbeResult>,
    pub(crate) ports: BTreeMap<u16, PortView>,
    /// Of [`Wants::etcd`].
    pub(crate) etcd_is_down: bool,
    pub(crate) address: Option<IpAddr>,
}

pub(crate) struct Wants {
    pub(crate) sources: BTreeSet<ObjectRef>,
    pub(crate) tokens: BTreeSet<TokenOrder>,
    /// By container ID.
    pub(crate) probes: BTreeMap<String, ProbeTarget>,
    pub(crate) evidence: BTreeSet<WorkloadId>,
    /// The apiserver whose etcd is in doubt.
    pub(crate) etcd: Option<WorkloadId>,
    pub(crate) deletion: Option<PodRef>,
    pub(crate) gates: BTreeMap<PodRef, Gate>,
    pub(crate) cluster_age: bool,
    pub(crate) relist: Option<Relist>,
    /// The API may be looked at less often.
    pub(crate) is_at_rest: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Relist {
    Pods,
    /// A watch seems to have gone silent, and the others may have too.
    Everything,
}
