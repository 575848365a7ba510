//! Keeps the probes that the plan asks for running, so that no plan waits for one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use crate::model::ProbeTarget;
use crate::observe::cri;
use crate::observe::task::{self, Task};

const WHILE_PASSING: Duration = Duration::from_secs(1);
const WHILE_FAILING: Duration = Duration::from_millis(250);
/// On a busy node one answer can come late. A copy that has passed fails on the second in a row.
const FAILURES_IN_A_ROW: u8 = 2;

/// Whether a probe passes, once it has an answer.
type Latest = Rc<Cell<Option<bool>>>;

pub(crate) struct Probes {
    runtime: cri::Client,
    wake: Rc<Notify>,
    /// By container ID.
    running: BTreeMap<String, (Latest, Task)>,
}

impl Probes {
    pub(crate) fn new(runtime: cri::Client, wake: Rc<Notify>) -> Self {
        Self { runtime, wake, running: BTreeMap::new() }
    }

    pub(crate) fn results(&self) -> BTreeMap<String, bool> {
        self.running
            .iter()
            .filter_map(|(id, (result, _))| Some((id.clone(), result.get()?)))
            .collect()
    }

    pub(crate) fn keep(
        &mut self,
        wanted: BTreeMap<String, ProbeTarget>,
        node_address: Option<IpAddr>,
    ) {
        self.running.retain(|container, _| wanted.contains_key(container));
        for (container, target) in wanted {
            self.running.entry(container).or_insert_with(|| {
                let result = Rc::new(Cell::new(None));
                let (runtime, wake) = (self.runtime.clone(), self.wake.clone());
                (result.clone(), task::spawn(repeat(target, node_address, runtime, result, wake)))
            });
        }
    }
}

async fn repeat(
    ProbeTarget { probe, sandbox }: ProbeTarget,
    node_address: Option<IpAddr>,
    runtime: cri::Client,
    result: Latest,
    wake: Rc<Notify>,
) {
    let mut failures = 0_u8;
    loop {
        let addresses = match &sandbox {
            Some(sandbox) => runtime.sandbox_address(sandbox).await.into_iter().collect(),
            None => probe.host_addresses(node_address),
        };
        let passed = probe.passes(&addresses).await;
        failures = if passed { 0 } else { failures.saturating_add(1) };
        let serves = passed || (result.get() == Some(true) && failures < FAILURES_IN_A_ROW);
        if result.replace(Some(serves)) != Some(serves) {
            wake.notify_one();
        }
        tokio::time::sleep(if passed { WHILE_PASSING } else { WHILE_FAILING }).await;
    }
}
