//! What really runs on this node, by the runtime and our own probes. A mirror pod can linger.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::Options;
use super::manifests::StaticPod;
use super::steps::Fatal;
use crate::commands::status;
use crate::daemon::Inquiries;
use crate::model::{Origin, Reason, RuntimePod, Shape, WorkloadId, pod};
use crate::observe::cri::Runtime;
use crate::observe::{self, Probes, cri};
use crate::plan::{Clock, Health, History};
use crate::store::{Layout, Store};

/// Time to close a port and give up a lease. An apiserver that drained on would keep its clients.
const GRACE: Duration = Duration::from_secs(1);
/// Nobody answers while the lead changes hands.
const INQUIRIES: u8 = 5;
/// Each look at the verdict reads the whole store.
const BETWEEN_LOOKS: Duration = Duration::from_millis(300);

pub(super) struct Node {
    layout: Layout,
    lock_file: PathBuf,
    pub(super) cri: cri::Client,
}

impl Node {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            layout: options.layout.clone(),
            lock_file: options.lock_file.clone(),
            cri: cri::Client::new(options.runtime.clone()),
        }
    }

    /// As it is now: the daemon goes on writing.
    pub(super) fn store(&self) -> Result<Store> {
        Store::open(self.layout.clone())
    }

    /// The first release neither answers nor steers, and would open no readiness gate.
    pub(super) async fn daemon_steers(&self) -> bool {
        for _ in 0..INQUIRIES {
            if Inquiries::ask(&self.lock_file).await.is_some() {
                return true;
            }
            tokio::time::sleep(GRACE).await;
        }
        false
    }

    /// Passes when `status` does, and says so. The first release gives only part of the evidence.
    pub(super) async fn check_safe(&self) -> Result<&'static str> {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let status = status::look(&self.layout, &self.lock_file, &self.cri, None).await?;
        let silence = Reason::DaemonNotResponding.as_str();
        if let Some(finding) = status.reasons.iter().find(|finding| finding.reason != silence) {
            bail!("{finding}");
        }
        if status.safe_to_reboot {
            return Ok("safe to reboot");
        }
        ensure!(!Inquiries::is_offered(&self.lock_file), "the checkpointer does not answer");
        Ok("proven. Its checkpointer is too old to say more: run the `status` in its store")
    }

    pub(super) fn runtime(&self) -> Runtime {
        Runtime::new(self.cri.clone())
    }

    /// The kubelet ends a static pod's name with the node's.
    pub(super) async fn name_in_runtime(&self, manifests: &[StaticPod]) -> Result<String> {
        const HINT: &str = "cannot tell this node's name, so set --node-name";
        let pods = self.runtime().pods(|_| false).await.context(HINT)?;
        let name = manifests.iter().find_map(|manifest| {
            let origin = Origin::Static(Some(manifest.component));
            let running = pods.iter().find(|pod| pod.origin == origin && pod.is_alive())?;
            running.name.strip_prefix(pod::name(&manifest.pod))?.strip_prefix('-')
        });
        name.map(str::to_owned).context("no static pod of the control plane runs").context(HINT)
    }

    /// Watches a component change hands. `winner` is a pod like the one that should serve.
    pub(super) fn handover<'a>(
        &'a self,
        to: Side,
        workload: &'a WorkloadId,
        manifest: &'a StaticPod,
        winner: &Value,
    ) -> Handover<'a> {
        Handover {
            node: self,
            runtime: self.runtime(),
            to,
            workload,
            manifest,
            shape: Rc::new(Shape::of(winner)),
            began: Timestamp::now(),
            last_alive: BTreeMap::new(),
            history: History::default(),
            probes: Probes::new(self.cri.clone(), None, Rc::default()),
        }
    }
}

/// Which copy of a component should serve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Static,
    Parent,
    ParentOrCheckpoint,
}

pub(super) struct Handover<'a> {
    node: &'a Node,
    runtime: Runtime,
    to: Side,
    workload: &'a WorkloadId,
    manifest: &'a StaticPod,
    shape: Rc<Shape>,
    began: Timestamp,
    /// By pod UID. The runtime soon forgets a pod that was removed.
    last_alive: BTreeMap<String, Timestamp>,
    history: History,
    probes: Probes,
}

impl Handover<'_> {
    /// Stops the other side, and passes once the winner serves alone.
    pub(super) async fn advance(&mut self) -> Result<()> {
        let mut copies = self.runtime.pods(|_| true).await?;
        copies.retain(|pod| self.is_copy(pod));
        self.clear_the_way(&copies).await?;
        for pod in copies.iter().filter(|pod| pod.is_alive()) {
            self.last_alive.insert(pod.uid.clone(), Timestamp::now());
        }
        self.check_for_crash(&copies)?;

        let winner = copies.iter().find(|pod| self.may_win(pod) && pod.is_alive());
        let winner = winner.context("it does not run")?;
        let clock = Clock::at(observe::now());
        let copy =
            self.history.assess(Some(winner), self.shape.clone(), &self.probes.results(), &clock);
        ensure!(copy.health != Health::Down, "not all of its containers run");
        if let Some(other) = copies.iter().find(|pod| pod.is_alive() && pod.uid != winner.uid) {
            // That one may be what answers.
            self.probes.keep(BTreeMap::new(), None);
            bail!("pod {} still runs beside it", other.name);
        }
        self.probes.keep(copy.probes().collect(), self.node.store()?.header().address);
        ensure!(copy.is_steady(&clock), "it has only just started");
        ensure!(copy.health == Health::Serving, "its probe fails");
        Ok(())
    }

    fn is_copy(&self, pod: &RuntimePod) -> bool {
        match &pod.origin {
            Origin::Api { .. } => pod.seems_parent_of(self.workload),
            Origin::Checkpoint { workload, .. } => workload == self.workload,
            Origin::Static(Some(component)) => *component == self.manifest.component,
            Origin::Static(None) => {
                let name = pod::name(&self.manifest.pod);
                pod.name.starts_with(&format!("{name}-"))
                    && !pod.containers.is_empty()
                    && pod
                        .containers
                        .iter()
                        .all(|container| self.manifest_declares(&container.name))
            }
        }
    }

    fn manifest_declares(&self, container: &str) -> bool {
        pod::containers(&self.manifest.pod).any(|declared| declared["name"] == container)
    }

    fn may_win(&self, pod: &RuntimePod) -> bool {
        match pod.origin {
            Origin::Static(_) => self.to == Side::Static,
            Origin::Api { .. } => self.to != Side::Static,
            Origin::Checkpoint { .. } => self.to == Side::ParentOrCheckpoint,
        }
    }

    fn is_on_our_side(&self, pod: &RuntimePod) -> bool {
        matches!(pod.origin, Origin::Static(_)) == (self.to == Side::Static)
    }

    /// A kubelet that has not seen the API stops nothing, and one that has restarts a parent.
    async fn clear_the_way(&self, copies: &[RuntimePod]) -> Result<()> {
        if self.to == Side::Static {
            self.end_back_off(copies).await?;
            let is_coming = copies.iter().any(|pod| self.may_win(pod) && pod.ready);
            ensure!(is_coming, "the kubelet has not started it: see the kubelet's log");
            for image in self.shape.images() {
                ensure!(self.node.cri.has_image(image).await?, "the node has no image {image}");
            }
        }
        let rivals = copies.iter().filter(|pod| !self.is_on_our_side(pod));
        for container in rivals.flat_map(RuntimePod::running) {
            self.node.cri.stop(&container.id, GRACE).await?;
        }
        Ok(())
    }

    /// A manifest that is put back is the same pod to the kubelet, which backs off from its last exit.
    async fn end_back_off(&self, copies: &[RuntimePod]) -> Result<()> {
        for pod in copies.iter().filter(|pod| self.may_win(pod)) {
            for old in
                pod.containers.iter().filter(|c| c.exit().is_some() && c.created < self.began)
            {
                self.node.cri.remove_exited(&pod.uid, &old.name).await?;
            }
        }
        Ok(())
    }

    /// A copy that exits while no other could hold its port will do so again.
    fn check_for_crash(&self, copies: &[RuntimePod]) -> Result<()> {
        for pod in copies.iter().filter(|pod| self.is_on_our_side(pod) && pod.ready) {
            let others = self.last_alive.iter().filter(|(uid, _)| **uid != pod.uid);
            let alone_since = others.map(|(_, at)| *at).fold(self.began, Timestamp::max);
            if let Some(why) = crash(pod, alone_since, &self.node.layout) {
                return Err(Fatal(why).into());
            }
        }
        Ok(())
    }
}

/// A checkpoint that has stepped aside was told to stop, whatever its code: a controller manager's is 2.
fn crash(pod: &RuntimePod, since: Timestamp, layout: &Layout) -> Option<String> {
    let mut recent = pod.containers.iter().filter(|c| c.created > since);
    let (name, code) =
        recent.find_map(|c| Some((&c.name, c.exit().filter(|exit| exit.is_crash())?.code)))?;
    if let Origin::Checkpoint { workload, revision } = &pod.origin
        && !layout.manifest(workload, revision).exists()
    {
        return None;
    }
    Some(format!("container {name} of pod {} exited with code {code}", pod.name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Container, ContainerState, Exit, RevisionId};

    #[test]
    fn a_checkpoint_that_has_stepped_aside_has_not_crashed() {
        let folder = tempfile::tempdir().unwrap();
        let layout = Layout { store: folder.path().join("store"), manifests: folder.path().into() };
        let workload = "kube-system/deployment/manager".parse().unwrap();
        let revision = RevisionId::placeholder();
        let (manifest, now) = (layout.manifest(&workload, &revision), Timestamp::now());
        let container = Container {
            id: "id".into(),
            name: "main".into(),
            created: now,
            attempt: 0,
            state: ContainerState::Exited(Exit { at: now, code: 2, out_of_memory: false }),
        };
        let pod = RuntimePod {
            uid: "uid".into(),
            name: "copy".into(),
            namespace: "kube-system".into(),
            origin: Origin::Checkpoint { workload, revision },
            sandbox: "sandbox".into(),
            ready: true,
            created: now,
            containers: vec![container],
        };
        assert_eq!(crash(&pod, Timestamp::UNIX_EPOCH, &layout), None);
        std::fs::write(manifest, "").unwrap();
        let why = crash(&pod, Timestamp::UNIX_EPOCH, &layout);
        assert_eq!(why.unwrap(), "container main of pod copy exited with code 2");
    }
}
