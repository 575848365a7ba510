//! Keeps the probes that the plan asks for running, so that no plan waits for one.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use super::api::Caller;
use super::clock::now;
use super::probe::Probed;
use super::task::{self, Task};
use super::{cri, listeners};
use crate::model::{ProbeAction, ProbeResult, ProbeTarget};
use crate::plan::Timer;

const WHILE_PASSING: Duration = Duration::from_secs(1);
const WHILE_FAILING: Duration = Duration::from_millis(250);
/// On a busy node one answer can come late. A copy that has passed fails on the second in a row.
const FAILURES_IN_A_ROW: u8 = 2;
/// An apiserver that is starting may refuse anyone for a moment.
const REJECTS_AFTER: Duration = Duration::from_secs(5);

/// `None` until there is an answer.
type Latest = Rc<Cell<Option<ProbeResult>>>;

pub(crate) struct Probes {
    runtime: cri::Client,
    /// Without it an apiserver is judged by its own probe alone.
    caller: Option<Caller>,
    wake: Rc<Notify>,
    /// By container ID.
    running: BTreeMap<String, (Latest, ProbeTarget, Task)>,
}

impl Probes {
    pub(crate) fn new(runtime: cri::Client, caller: Option<Caller>, wake: Rc<Notify>) -> Self {
        Self { runtime, caller, wake, running: BTreeMap::new() }
    }

    pub(crate) fn results(&self) -> BTreeMap<String, ProbeResult> {
        self.running
            .iter()
            .filter_map(|(id, (result, ..))| Some((id.clone(), result.get()?)))
            .collect()
    }

    pub(crate) fn keep(
        &mut self,
        wanted: BTreeMap<String, ProbeTarget>,
        node_address: Option<IpAddr>,
    ) {
        let mut earlier = std::mem::take(&mut self.running);
        for (container, target) in wanted {
            let probe = match earlier.remove(&container) {
                Some(probe) if probe.1 == target => probe,
                outdated => {
                    let outdated = outdated.filter(|(_, old, _)| {
                        let listeners = old.listener.as_ref().zip(target.listener.as_ref());
                        listeners.is_none_or(|(old, new)| old.is_same_process(new))
                    });
                    let latest = outdated.map(|(latest, ..)| latest).unwrap_or_default();
                    let probed = Probed {
                        container: container.clone(),
                        sandbox: target.sandbox.clone(),
                        listener: target.listener.as_ref().map(|listener| listener.index),
                        node_address,
                        runtime: self.runtime.clone(),
                    };
                    let (caller, wake) = (self.caller.clone(), self.wake.clone());
                    let probing = repeat(probed, target.clone(), caller, latest.clone(), wake);
                    (latest, target, task::spawn(probing))
                }
            };
            self.running.insert(container, probe);
        }
    }
}

async fn repeat(
    probed: Probed,
    target: ProbeTarget,
    caller: Option<Caller>,
    latest: Latest,
    wake: Rc<Notify>,
) {
    let (mut failures, mut rejecting) = (0_u8, Timer::default());
    loop {
        let answer = ask(&probed, &target, caller.as_ref()).await;
        if !target.listener.as_ref().is_none_or(listeners::is_current) {
            // Another process may have answered. The next plan names the listener anew.
            wake.notify_one();
            tokio::time::sleep(WHILE_FAILING).await;
            continue;
        }
        failures = if answer == ProbeResult::Passes { 0 } else { failures.saturating_add(1) };
        let had_passed = latest.get() == Some(ProbeResult::Passes);
        let result = if rejecting.run_while(answer == ProbeResult::RejectsCredential, now())
            >= REJECTS_AFTER
        {
            ProbeResult::RejectsCredential
        } else if failures == 0 || (had_passed && failures < FAILURES_IN_A_ROW) {
            ProbeResult::Passes
        } else if answer == ProbeResult::Fails {
            ProbeResult::Fails
        } else {
            ProbeResult::NotReady
        };
        if latest.replace(Some(result)) != Some(result) {
            wake.notify_one();
        }
        // Each try of a command starts a process.
        let is_dear = matches!(target.probe.action, ProbeAction::Exec { .. });
        tokio::time::sleep(if failures == 0 || is_dear { WHILE_PASSING } else { WHILE_FAILING })
            .await;
    }
}

async fn ask(probed: &Probed, target: &ProbeTarget, caller: Option<&Caller>) -> ProbeResult {
    match (probed.ask(&target.probe).await, target.apiserver.as_ref().zip(caller)) {
        (ProbeResult::Passes, Some((endpoint, caller))) => {
            caller.ask(&probed.addresses(endpoint).await, probed.listener).await
        }
        (result, _) => result,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{ProbedListener, Shape};

    #[test]
    fn a_result_follows_its_listener_to_another_index_and_not_its_container_to_another_listener() {
        let pod = json!({"spec": {"containers": [{"readinessProbe": {"tcpSocket": {"port": 1}}}]}});
        let probe = Shape::of(&pod).containers.remove(0).probe.unwrap();
        let wanted = |index, socket| {
            let (sockets, is_in_doubt) = ([].into(), false);
            let listener = Some(ProbedListener { port: 1, sockets, index, socket, is_in_doubt });
            let target =
                ProbeTarget { probe: probe.clone(), apiserver: None, sandbox: None, listener };
            BTreeMap::from([("container".to_owned(), target)])
        };
        // Nothing yields, so no probe is sent.
        let check = async {
            let endpoints = cri::Endpoints { runtime: None, images: None, timeout: Duration::ZERO };
            let mut probes = Probes::new(cri::Client::new(endpoints), None, Rc::default());
            probes.keep(wanted(1, 7), None);
            probes.running["container"].0.set(Some(ProbeResult::Passes));
            probes.keep(wanted(0, 7), None);
            assert_eq!(probes.results().len(), 1);
            probes.keep(wanted(1, 8), None);
            assert_eq!(probes.results().len(), 0);
            Ok(())
        };
        task::block_on(check).unwrap();
    }
}
