//! `unpivot`: static pods made from what runs now, one component at a time.

use std::cell::Cell;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::cluster::Master;
use super::manifests::{Folders, PATCHES, StaticPod};
use super::node::Side;
use super::steps::unless_interrupted;
use super::unpivoted::{self, MARK};
use super::workloads::{STATIC, Workload, node_label};
use super::{ORDER, Options, Run, checkpointer, static_pod, surge};
use crate::commands::output::{print, to_yaml};
use crate::model::{Component, Record, RevisionId, Role, WorkloadId};
use crate::observe::credentials::lives_on_bound_token;
use crate::store::Store;

/// One component on its way to being static.
struct Return {
    component: Component,
    id: WorkloadId,
    /// `None` if it has been deleted, and only its checkpoint is left.
    workload: Option<Workload>,
    source: Source,
}

enum Source {
    Revision(RevisionId),
    /// An earlier run, of either command, was cut short with this in the manifest folder.
    Manifest(StaticPod),
}

pub(crate) async fn unpivot(options: &Options) -> Result<()> {
    let folders = Folders::open(options)?;
    let manifests = folders.static_pods()?;
    let run = Run::new(options, folders).await?;
    let hint = "with no API, `pod-checkpointer export` makes a static pod of a checkpoint";
    run.api.check_ready().await.map_err(|error| anyhow!("{error:#}; {hint}"))?;
    let master = run.find_master(options, &run.node.store()?).await?;
    let returns = run.plan_returns(&master, &manifests).await?;
    if options.dry_run {
        return print(run.describe(&returns, &master)?);
    }
    run.node.cri.check().await?;
    run.steps.done(&format!("{} passes the checks", master.name));

    let unproven = Cell::new(None);
    let work = async {
        for step in &returns {
            run.make_static(step, &master, &unproven).await?;
        }
        Ok(())
    };
    let Err(error) = unless_interrupted(work).await else {
        run.steps.say(&format!("{} has a static control plane", master.name));
        return Ok(());
    };
    run.steps.say(&format!("failed: {error:#}"));
    if let Some((id, manifest)) = unproven.take() {
        run.take_back(&id, &manifest).await.with_context(|| format!("{error:#}"))?;
    }
    Err(error.context("the unpivot is unfinished, and running it again carries on"))
}

impl Run {
    async fn plan_returns(&self, master: &Master, manifests: &[StaticPod]) -> Result<Vec<Return>> {
        let (workloads, pods) = (self.api.workloads().await?, self.api.pods_on(master).await?);
        let store = self.node.store()?;
        let (mut returns, mut absent) = (Vec::new(), Vec::new());
        for component in ORDER {
            let workload = Workload::find(&workloads, component, &pods)?;
            let mut stored = store.records().iter().filter(|(id, record)| {
                let is_this = workload.as_ref().is_none_or(|workload| workload.id == **id);
                is_this && record.role == Role::ControlPlane(component)
            });
            let stored = stored.next();
            let manifest = manifests.iter().find(|m| m.component == component);
            let parent = workload.as_ref().and_then(|workload| workload.parent(&pods));
            if manifest.is_none() && stored.is_none() && parent.is_none() {
                absent.push(component);
            }
            let Some(id) = workload.as_ref().map(|w| &w.id).or(stored.map(|(id, _)| id)) else {
                continue;
            };
            let source = match (manifest, stored) {
                (Some(manifest), _) => Source::Manifest(manifest.clone()),
                (None, Some((_, record))) => {
                    checkpointer::check_no_orders(&store)?;
                    let revision = self.choose_revision(&store, id, record, component);
                    Source::Revision(revision.with_context(|| format!("cannot unpivot {id}"))?)
                }
                (None, None) if parent.is_some() => {
                    bail!("{id} has no checkpoint here: see `pod-checkpointer status`")
                }
                (None, None) => continue,
            };
            returns.push(Return { component, id: id.clone(), workload, source });
        }
        let has_any = !manifests.is_empty() || !returns.is_empty();
        ensure!(has_any, "{} has no control plane, self-hosted or static", master.name);
        for component in absent {
            let name = component.name();
            ensure!(
                self.api.works(component).await?,
                "{name} has no checkpoint here, and is not seen to work elsewhere: put a static \
                 manifest for it in place, as `kubeadm init phase control-plane` does, and run \
                 unpivot again"
            );
            self.steps.say(&format!("{name} works with no checkpoint here: it gets no static pod"));
        }
        Ok(returns)
    }

    /// What serves now, or else the way back.
    fn choose_revision(
        &self,
        store: &Store,
        id: &WorkloadId,
        record: &Record,
        component: Component,
    ) -> Result<RevisionId> {
        let unjudged =
            record.assigned().filter(|newest| !newest.proven && newest.failure.is_none());
        let is_changing = record.status.active.is_none() && record.revisions.len() > 1;
        ensure!(unjudged.is_none() || !is_changing, "it is being rolled out: let that finish");
        // A Secret edited under the parent is in its mounts, though it started with another.
        let serving = record.parents.values().filter(|parent| {
            parent.run.as_ref().is_some_and(|run| run.started_with == record.status.active)
        });
        let edited = serving.filter_map(|parent| record.revision(parent.revision.as_ref()?));
        let edited = edited.filter(|entry| entry.failure.is_none()).map(|s| &s.id);
        let mut candidates = edited.chain(&record.status.active).chain(record.ways_back());
        let revision = candidates.find(|revision| store.is_whole(id, revision));
        let revision = revision.context("none of its revisions is whole and has not failed")?;
        ensure!(
            !lives_on_bound_token(&store.read_draft(id, revision)?),
            "it reaches the API with its pod's token, which would die: give it a --kubeconfig"
        );
        let file = self.folders.manifest_path(&file_name(component));
        ensure!(!file.exists(), "{} is in the way, and is something else", file.display());
        if let Some(newest) = record.assigned().filter(|newest| newest.id != *revision) {
            let newest = &newest.id;
            self.steps
                .say(&format!("{id}: revision {revision} runs, so the newer {newest} is left"));
        }
        Ok(revision.clone())
    }

    /// `unproven` holds a manifest from when it is written until its pod has been seen to serve.
    async fn make_static(
        &self,
        step: &Return,
        master: &Master,
        unproven: &Cell<Option<(WorkloadId, StaticPod)>>,
    ) -> Result<()> {
        let name = step.component.name();
        let manifest = match &step.source {
            Source::Manifest(manifest) => {
                if self.folders.is_on_trial(manifest) {
                    unproven.set(Some((step.id.clone(), manifest.clone())));
                }
                manifest.clone()
            }
            Source::Revision(revision) => {
                let manifest = self.export(step, revision, master).await?;
                unproven.set(Some((step.id.clone(), manifest.clone())));
                self.folders.begin_trial(&manifest)?;
                self.folders.add(&manifest)?;
                self.steps.done(&format!("{name}: {} is written", manifest.file));
                manifest
            }
        };
        let mut handover = self.node.handover(Side::Static, &step.id, &manifest, &manifest.pod);
        let serves = async || handover.advance().await;
        self.steps.until(&format!("{name}: the static pod serves"), serves).await?;
        unproven.set(None);
        self.folders.end_trial(&manifest)?;
        self.folders.end_move(step.component)?;
        self.let_checkpoint_retire(&step.id)?;
        match &step.workload {
            Some(workload) => self.leave(workload, step.component, master).await,
            None => self.api.label(master, step.component, None).await,
        }
    }

    async fn export(
        &self,
        step: &Return,
        revision: &RevisionId,
        master: &Master,
    ) -> Result<StaticPod> {
        let Return { component, id, workload, .. } = step;
        let (store, folder) = (self.node.store()?, self.files_of(*component, revision));
        self.folders.make_room_for(&folder)?;
        self.folders.discard(&folder)?;
        let export = store.export(id, revision, &folder)?;
        let needs_files = store.snapshot(id, revision).is_some_and(|s| !s.mounts.is_empty());
        self.folders.discard(if needs_files { &export.manifest } else { &folder })?;

        let template = workload.as_ref().map_or(&Value::Null, |workload| &workload.pod);
        let mut pod = static_pod::from_export(*component, export.pod, template, master);
        for resource in static_pod::make_fit(&mut pod, &self.api.pods_on(master).await?, master) {
            let name = component.name();
            self.steps.say(&format!("{name}: its {resource} request is left out: two do not fit"));
        }
        let (file, bytes) = (file_name(*component), (MARK.to_owned() + &to_yaml(&pod)?).into());
        let manifest = StaticPod { component: *component, file, bytes, mode: 0o600, pod };

        let record = store.records().get(id);
        let has_failed = record.and_then(Record::assigned).is_some_and(|it| it.failure.is_some());
        let works = |it: &&Workload| it.is_made_by_pivot() && it.is_rolled_out() && !has_failed;
        let ours = workload.as_ref().filter(works);
        if unpivoted::keep(&self.folders, &manifest, ours, master)? {
            let (name, patches) = (component.name(), self.folders.path(PATCHES));
            self.steps.say(&format!(
                "{name}: it has edits that `kubeadm upgrade` drops, unless given --patches {}",
                patches.display()
            ));
        }
        Ok(manifest)
    }

    fn files_of(&self, component: Component, revision: &RevisionId) -> PathBuf {
        self.folders.files_path(&format!("{}-{revision}", component.name()))
    }

    async fn take_back(&self, id: &WorkloadId, manifest: &StaticPod) -> Result<()> {
        let name = manifest.component.name();
        self.folders.remove(manifest)?;
        self.folders.end_trial(manifest)?;
        self.steps.done(&format!("{name}: {} is removed again", manifest.file));
        let mut handover =
            self.node.handover(Side::ParentOrCheckpoint, id, manifest, &manifest.pod);
        // With no further way back, a crash is no reason to stop waiting.
        let serves = async || handover.advance().await.map_err(|error| anyhow!("{error:#}"));
        self.steps.until(&format!("{name}: the self-hosted pod serves"), serves).await
    }

    /// The order takes effect once the parent is gone.
    pub(super) fn let_checkpoint_retire(&self, id: &WorkloadId) -> Result<()> {
        let mut store = self.node.store()?;
        if store.records().contains_key(id) {
            store.amend_orders(|orders| _ = orders.unpivoted.insert(id.clone()))?;
        }
        Ok(())
    }

    /// Takes this node out of a workload whose static pod serves.
    pub(super) async fn leave(
        &self,
        workload: &Workload,
        of: Component,
        master: &Master,
    ) -> Result<()> {
        let (id, name, is_ours) = (&workload.id, of.name(), workload.is_made_by_pivot());
        self.api.label(master, of, (!is_ours).then_some(STATIC)).await?;
        if !is_ours {
            self.api.exclude_static_nodes(id, of).await?;
        }
        // Its controller would see to it, but may itself be waiting for a lease.
        let api = self.api.once();
        let has_left = async || {
            let pods = api.pods_on(master).await?;
            let left = workload.pods_to_delete(&pods);
            for pod in &left {
                api.delete_pod(pod).await?;
            }
            ensure!(left.is_empty(), "it still has a pod here");
            Ok(())
        };
        self.steps.until(&format!("{name}: {id} leaves this node out"), has_left).await?;
        self.let_checkpoint_retire(id)?;
        if is_ours && self.api.delete_if_unused(id, of).await? {
            self.steps.done(&format!("{name}: {id} is deleted, as no node is left in it"));
            if of == Component::Apiserver {
                for object in surge::endpoint_policy()? {
                    if let Err(error) = self.api.remove_policy(&object).await {
                        self.steps.say(&format!("{name}: its endpoint policy is left: {error:#}"));
                    }
                }
            }
        }
        Ok(())
    }

    fn describe(&self, returns: &[Return], master: &Master) -> Result<String> {
        let (mut text, node) = (String::new(), &master.name);
        for Return { component, id, workload, source } in returns {
            if let Source::Revision(revision) = source {
                let file = self.folders.manifest_path(&file_name(*component));
                writeln!(text, "Write {} from revision {revision} of {id}", file.display())?;
            }
            let label = node_label(*component);
            match workload {
                Some(workload) if workload.is_made_by_pivot() => {
                    writeln!(text, "Remove {label} from {node}; delete {id} if no node has it")?;
                }
                Some(_) => writeln!(text, "Label {node} {label}={STATIC}; make {id} avoid that")?,
                None => {}
            }
        }
        if text.is_empty() {
            writeln!(text, "Nothing to do: {node} has a static control plane")?;
        }
        Ok(text)
    }
}

fn file_name(component: Component) -> String {
    format!("{}.yaml", component.name())
}
