//! `pivot`: one component at a time, and all of them back if one fails.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::checks::{self, Wishes};
use super::cluster::Master;
use super::daemon_set::KUBEADM_ENDPOINT;
use super::manifests::{Folders, StaticPod};
use super::node::Side;
use super::plan::{Move, Plan, Source};
use super::steps::unless_interrupted;
use super::workloads::{NAMESPACE, SELF_HOSTED, STATIC, Workload, node_label};
use super::{ORDER, Options, Run, checkpointer, definition, surge, unpivoted};
use crate::commands::output;
use crate::model::pod::{items, text};
use crate::model::{ContainerKind, Kind, Role, RuntimePod, Shape, WorkloadId, pod};

/// A parent that has run this long beside the static pod does not need its port.
const COEXISTS: Duration = Duration::from_secs(5);

pub(super) async fn pivot(options: &Options, wishes: Wishes<'_>) -> Result<()> {
    let folders = Folders::open(options)?;
    let manifests = checks::read_manifests(&folders)?;
    let run = Run::new(options, folders).await?;
    if let Err(error) = run.api.check_ready().await {
        let moved: Vec<_> = manifests.iter().filter(|(_, is_out)| *is_out).collect();
        if moved.is_empty() || options.dry_run {
            return Err(error);
        }
        run.steps.say(&format!("{error:#}, and an earlier pivot was cut short"));
        for (manifest, _) in moved {
            run.put_back(manifest, &run.workload_in_store(manifest)?).await?;
        }
        bail!("the earlier pivot left no working API, so its static manifest is back");
    }
    let plan = run.plan(options, wishes, manifests).await?;
    if options.dry_run {
        if plan.install.is_none() {
            checkpointer::check_works(&run.node).await.context("the checkpointer does not work")?;
        }
        return output::print(&plan.describe(&run.folders)?);
    }
    run.node.cri.check().await?;
    run.folders.sync_host()?;
    run.steps.done(&format!("{} passes the checks", plan.master.name));
    plan.remarks.iter().for_each(|remark| run.steps.say(remark));

    let begun = Cell::new(0);
    let Err(error) = unless_interrupted(run.carry_out(&plan, &begun)).await else {
        return run.finish(&plan).await;
    };
    run.steps.say(&format!("failed: {error:#}"));
    if !plan.upgrades.is_empty() {
        return Err(error.context("the upgrade is unfinished, and running it again carries on"));
    }
    let mut outcome = "the pivot failed, and what it began is undone".to_owned();
    for step in plan.moves.iter().take(begun.get()).rev() {
        // The others are put back all the same.
        if let Err(error) = run.undo(step, &plan.master).await {
            run.steps.say(&format!("failed: {error:#}"));
            outcome =
                format!("the pivot failed, and undoing it for {} did too", step.manifest.file);
        }
    }
    Err(error.context(outcome))
}

impl Run {
    async fn carry_out(&self, plan: &Plan, begun: &Cell<usize>) -> Result<()> {
        // An unfinished move is this run's to undo, whatever fails.
        begun.set(plan.moves.iter().rposition(|step| step.is_resumed).map_or(0, |last| last + 1));
        if let Some(checkpointer) = &plan.install {
            self.api.create(checkpointer).await?;
            self.steps.done(&format!("{} is created", checkpointer.id));
        }
        let works = async || checkpointer::check_works(&self.node).await;
        self.steps.until("the checkpointer works on this node", works).await?;
        checkpointer::check_belongs_to(&self.node.store()?, &plan.master)?;
        let would_share =
            !plan.upgrades.is_empty() || plan.moves.iter().any(|it| it.shared.is_some());
        let shares = would_share && self.node.daemon_steers().await;
        if would_share && !shares {
            self.steps.say(&format!("no port is shared: {}", surge::OLDER_DAEMON));
        }
        for (index, step) in plan.moves.iter().enumerate() {
            begun.set(begun.get().max(index + 1));
            self.self_host(step, step.shared.as_ref().filter(|_| shares), &plan.master).await?;
        }
        for upgrade in plan.upgrades.iter().filter(|_| shares) {
            self.upgrade(upgrade).await?;
        }
        Ok(())
    }

    /// Every component is self-hosted, and nothing is undone from here on.
    async fn finish(&self, plan: &Plan) -> Result<()> {
        let name = &plan.master.name;
        let work = async {
            for component in ORDER {
                let is_moved = plan.moves.iter().any(|step| step.manifest.component == component);
                unpivoted::forget(&self.folders, component, is_moved)?;
            }
            definition::disown_all(&self.api).await?;
            // A scheduler's or controller manager's trial can follow the checkpointer's own.
            let time = self.steps.timeout.saturating_add(plan.trial_period.saturating_mul(2));
            let is_safe = async || self.node.check_safe().await;
            self.steps.wait_for(time, "it is safe to reboot", is_safe).await
        };
        let outcome = unless_interrupted(work).await;
        let verdict = outcome.with_context(|| {
            format!(
                "{name} is self-hosted, but not known to be safe: see `pod-checkpointer status`"
            )
        })?;
        self.steps.done(&format!("{name} is self-hosted, and {verdict}"));
        Ok(())
    }

    async fn self_host(
        &self,
        step: &Move,
        shared: Option<&Workload>,
        master: &Master,
    ) -> Result<()> {
        let (manifest, workload) = (&step.manifest, shared.unwrap_or(&step.workload));
        let (component, name) = (manifest.component, manifest.component.name());
        self.node.store()?.amend_orders(|orders| _ = orders.unpivoted.remove(&workload.id))?;
        if !step.is_resumed {
            self.await_sole_checkpoint(step).await?;
            self.folders.begin_move(manifest)?;
        }
        if step.source != Source::Api {
            self.api.create(workload).await?;
        }
        if shared.is_some() {
            self.keep_endpoint(workload).await?;
        }
        let label = workload.is_made_by_pivot().then_some(SELF_HOSTED);
        if master.label(&node_label(component)) != label {
            self.api.label(master, component, label).await?;
        }
        self.steps.done(&format!("{name}: {} includes this node", workload.id));

        if !step.is_resumed {
            let saved = async || self.saved_parent(workload, master).await;
            self.steps.until(&format!("{name}: its checkpoint is on disk"), saved).await?;
            self.await_start(workload, master).await?;
            self.folders.remove(manifest)?;
            self.steps.done(&format!("{name}: {} is moved out", manifest.file));
        }

        let mut handover = self.node.handover(Side::Parent, &workload.id, manifest, &workload.pod);
        let serves = async || {
            handover.advance().await?;
            let store = self.node.store()?;
            let is_active = store.on_disk().manifests.iter().any(|m| m.workload == workload.id);
            ensure!(!is_active, "its checkpoint is still active");
            self.saved_parent(workload, master).await
        };
        let parent = self.steps.until(&format!("{name}: the new pod serves"), serves).await?;
        if let Some(endpoint) = pod::annotation(&manifest.pod, KUBEADM_ENDPOINT) {
            self.api.annotate(&parent, KUBEADM_ENDPOINT, endpoint).await?;
        }
        self.folders.back_up(manifest)?;
        self.folders.end_move(component)
    }

    /// The checkpoint of an earlier workload would stand in as soon as the manifest has gone.
    async fn await_sole_checkpoint(&self, step: &Move) -> Result<()> {
        let (name, role) =
            (step.manifest.component.name(), Role::ControlPlane(step.manifest.component));
        let is_sole = async || {
            let store = self.node.store()?;
            let mut others = store.records().iter().filter(|(id, _)| **id != step.workload.id);
            let Some((other, _)) = others.find(|(_, record)| record.role == role) else {
                return Ok(());
            };
            self.let_checkpoint_retire(other)?;
            bail!("that of {other} goes a grace period after its pod is deleted")
        };
        self.steps.wait(&format!("no other {name} has a checkpoint"), is_sole).await
    }

    async fn saved_parent(&self, workload: &Workload, master: &Master) -> Result<Value> {
        let api = self.api.once();
        let (pods, store) = (api.pods_on(master).await?, self.node.store()?);
        let Some(parent) = workload.parent_in(&pods, store.records()) else {
            let why = api.why_unscheduled(workload).await?;
            let why = why.as_deref().unwrap_or("see why with `kubectl describe`");
            bail!("{} has no pod on this node: {why}", workload.id);
        };
        checkpointer::check_saved(&store, &workload.id, parent)?;
        Ok(parent.clone())
    }

    /// The API is away for the shortest time if the port comes free just as the parent reaches for
    /// it. Only a new pod gets quick tries, so one that has lost them is replaced.
    async fn await_start(&self, workload: &Workload, master: &Master) -> Result<()> {
        let mut runtime = self.node.runtime();
        let is_starting = async || {
            let parent = self.saved_parent(workload, master).await?;
            let (name, shape) = (pod::name(&parent), Shape::of(&parent));
            let pods = runtime.pods(|_| false).await?;
            let here = pods.iter().find(|pod| pod.uid == pod::uid(&parent) && pod.ready);
            let statuses = || items(&parent["status"]["containerStatuses"]);
            if statuses().any(|status| status["restartCount"] != 0) {
                if here.is_some_and(|pod| coexists(pod, &shape)) {
                    return Ok(());
                }
                self.api.once().delete_pod(&parent).await?;
                bail!("pod {name} keeps exiting, and is being replaced");
            }
            let mut hold_ups = statuses().map(|status| &status["state"]["waiting"]);
            if let Some(waiting) = hold_ups.find(|waiting| is_stuck(waiting)) {
                bail!("pod {name}: {}: {}", text(&waiting["reason"]), text(&waiting["message"]));
            }
            let here = here.with_context(|| format!("pod {name} has no sandbox"))?;
            for image in shape.images() {
                ensure!(self.node.cri.has_image(image).await?, "the node has no image {image}");
            }
            let has_begun =
                shape.of_kind(ContainerKind::Main).any(|c| here.container(&c.name).is_some());
            ensure!(
                has_begun || here.is_about_to_start(&shape),
                "pod {name} is not about to start"
            );
            Ok(())
        };
        self.steps.wait(&format!("a pod of {} starts", workload.id), is_starting).await
    }

    async fn undo(&self, step: &Move, master: &Master) -> Result<()> {
        let Move { manifest, workload, .. } = step;
        self.put_back(manifest, &workload.id).await?;
        // An installer's workload is left as it was found.
        if workload.is_made_by_pivot()
            || master.label(&node_label(manifest.component)) == Some(STATIC)
        {
            self.leave(workload, manifest.component, master).await?;
        }
        Ok(())
    }

    /// Needs no API.
    async fn put_back(&self, manifest: &StaticPod, workload: &WorkloadId) -> Result<()> {
        let name = manifest.component.name();
        self.folders.add(manifest)?;
        self.folders.end_move(manifest.component)?;
        self.steps.done(&format!("{name}: {} is in the manifest folder", manifest.file));
        let mut handover = self.node.handover(Side::Static, workload, manifest, &manifest.pod);
        // With no further way back, a crash is no reason to stop waiting.
        let serves = async || handover.advance().await.map_err(|error| anyhow!("{error:#}"));
        self.steps.until(&format!("{name}: the static pod serves"), serves).await?;
        self.let_checkpoint_retire(workload)
    }

    fn workload_in_store(&self, manifest: &StaticPod) -> Result<WorkloadId> {
        let (store, role) = (self.node.store()?, Role::ControlPlane(manifest.component));
        match store.records().iter().find(|(_, record)| record.role == role) {
            Some((id, _)) => Ok(id.clone()),
            None => WorkloadId::new(NAMESPACE, Kind::DaemonSet, manifest.component.name()),
        }
    }
}

fn is_stuck(waiting: &Value) -> bool {
    !matches!(text(&waiting["reason"]), "" | "ContainerCreating" | "PodInitializing")
}

fn coexists(pod: &RuntimePod, shape: &Shape) -> bool {
    shape.long_running().all(|wanted| {
        let container = pod.running().find(|container| container.name == wanted.name);
        container
            .is_some_and(|c| Timestamp::now().duration_since(c.created).unsigned_abs() >= COEXISTS)
    })
}
