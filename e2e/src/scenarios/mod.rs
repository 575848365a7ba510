//! The scenarios. Each file tells the stories of one subject, and lists them in `scenarios()`.

mod adopt;
mod boot;
pub(crate) mod busy;
pub(crate) mod changes;
mod conversion;
mod day_two;
mod faults;
mod harness;
mod held_surges;
mod identity;
mod isolation;
mod judging;
mod letting_go;
pub(crate) mod manual;
mod monitoring;
mod operations;
mod own;
pub(crate) mod pivot;
mod power_cuts;
pub(crate) mod recovery;
mod release;
mod rescue;
mod rollouts;
pub(crate) mod sample;
mod saving;
mod sharing;
mod shutdown;
mod status;
pub(crate) mod surges;
mod verdict;

use anyhow::Result;

use crate::cluster::{Cluster, Etcd, Pace, Spec, Start};
use crate::runner::Suite;

pub(crate) fn all() -> Vec<Scenario> {
    let subjects = [
        harness::scenarios(),
        saving::scenarios(),
        conversion::scenarios(),
        recovery::scenarios(),
        shutdown::scenarios(),
        status::scenarios(),
        own::scenarios(),
        rollouts::scenarios(),
        sharing::scenarios(),
        held_surges::scenarios(),
        judging::scenarios(),
        verdict::scenarios(),
        faults::scenarios(),
        power_cuts::scenarios(),
        boot::scenarios(),
        isolation::scenarios(),
        identity::scenarios(),
        letting_go::scenarios(),
        operations::scenarios(),
        release::scenarios(),
        rescue::scenarios(),
        adopt::scenarios(),
        monitoring::scenarios(),
        pivot::scenarios(),
        day_two::scenarios(),
    ];
    subjects.into_iter().flatten().collect()
}

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) spec: Spec,
    pub(crate) suite: Suite,
    pub(crate) tidy: bool,
    pub(crate) has_control: bool,
    pub(crate) needs_release: bool,
    pub(crate) upgrades_to: Option<&'static str>,
    pub(crate) run: fn(&Cluster) -> Result<()>,
}

impl Scenario {
    /// Runs in CI, on one master, and leaves its cluster to no other scenario.
    fn new(name: &'static str, start: Start, run: fn(&Cluster) -> Result<()>) -> Self {
        Self {
            name,
            spec: Spec::new(start),
            suite: Suite::Ci,
            tidy: false,
            has_control: false,
            needs_release: false,
            upgrades_to: None,
            run,
        }
    }

    /// Too slow for CI: `make soak` runs it.
    fn soak(mut self) -> Self {
        self.suite = Suite::Soak;
        self
    }

    /// Leaves the cluster as healthy as it found it, so the next scenario need not boot its own.
    fn tidy(mut self) -> Self {
        self.tidy = true;
        self
    }

    /// Runs on a static cluster first, for [`Cluster::compare`].
    fn beside_control(mut self) -> Self {
        self.has_control = true;
        self
    }

    /// The released binary is built first.
    fn with_release(mut self) -> Self {
        self.needs_release = true;
        self
    }

    /// Three masters behind a load balancer.
    fn three_masters(mut self) -> Self {
        self.spec.masters = 3;
        self
    }

    /// With the timers of kubeadm and of the checkpointer as they are shipped.
    fn at_default_pace(mut self) -> Self {
        self.spec.pace = Pace::Default;
        self
    }

    /// etcd runs outside the nodes, where the scenario can stop it.
    fn external_etcd(mut self) -> Self {
        self.spec.etcd = Etcd::External;
        self
    }

    /// Starts on one version of Kubernetes, with another installed for `Node::install`.
    fn upgrading(mut self, from: &'static str, to: &'static str) -> Self {
        self.spec.kubernetes = Some(from);
        self.upgrades_to = Some(to);
        self
    }
}
