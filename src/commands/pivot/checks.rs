//! Works out what `pivot` has to do, and refuses what cannot work. Nothing here changes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::cluster::Master;
use super::manifests::{Folders, StaticPod};
use super::surge::Upgrade;
use super::workloads::{SELF_HOSTED, Workload, node_label};
use super::{ORDER, Options, Run, checkpointer, daemon_set, diff, sharing, surge};
use crate::commands::output::to_yaml;
use crate::convert::input::template;
use crate::convert::{self, Obstacle};
use crate::model::pod::items;
use crate::model::{Component, Shape, pod};
use crate::observe::api::Kubelet;
use crate::observe::cri::ImageCache;
use crate::plan::images;

#[derive(Clone, Copy)]
pub(super) struct Wishes<'a> {
    /// Of the checkpointer, if it has to be installed.
    pub(super) image: Option<&'a str>,
    pub(super) shares_ports: bool,
}

pub(super) struct Plan {
    pub(super) master: Master,
    /// The checkpointer, if it is missing.
    pub(super) install: Option<Workload>,
    pub(super) moves: Vec<Move>,
    /// Only on a node that is self-hosted already, since they roll the pods of every master.
    pub(super) upgrades: Vec<Upgrade>,
    pub(super) remarks: Vec<String>,
}

/// One component on its way to being self-hosted.
pub(super) struct Move {
    pub(super) manifest: StaticPod,
    pub(super) workload: Workload,
    /// The workload does not exist yet.
    pub(super) is_new: bool,
    /// What is created in its place, if the checkpointer turns out to steer.
    pub(super) shared: Option<Workload>,
    /// An earlier run moved the manifest out, and was cut short.
    pub(super) is_resumed: bool,
}

/// The static pods that are left to pivot, each with whether it is out of the folder already.
pub(super) fn read_manifests(folders: &Folders) -> Result<Vec<(StaticPod, bool)>> {
    let mut manifests = BTreeMap::new();
    for (pods, is_out) in [(folders.unfinished()?, true), (folders.static_pods()?, false)] {
        manifests.extend(pods.into_iter().map(|pod| (pod.component, (pod, is_out))));
    }
    for (manifest, _) in manifests.values() {
        let path = folders.manifest_path(&manifest.file);
        check_convertible(&manifest.pod).with_context(|| path.display().to_string())?;
    }
    Ok(ORDER.iter().filter_map(|component| manifests.remove(component)).collect())
}

/// Only a refusal counts: Secrets and images are for the daemon to fetch.
fn check_convertible(pod: &Value) -> Result<()> {
    match convert::without_api(pod) {
        Err(Obstacle::Refused(why)) => bail!("it cannot be checkpointed: {why}"),
        _ => Ok(()),
    }
}

impl Run {
    pub(super) async fn plan(
        &self,
        options: &Options,
        Wishes { image, shares_ports }: Wishes<'_>,
        manifests: Vec<(StaticPod, bool)>,
    ) -> Result<Plan> {
        let store = self.node.store()?;
        store.check_usable()?;
        let master = self.find_master(options, &store).await?;
        let (workloads, pods) = (self.api.workloads().await?, self.api.pods_on(&master).await?);
        let installed = checkpointer::find(&store, &workloads);
        let checkpointer = match (installed, image.map(checkpointer::with_image).transpose()?) {
            (Some(installed), _) => installed.clone(),
            (None, Some(new)) => new,
            (None, None) => bail!("the checkpointer is not installed: give --image to install it"),
        };
        let trial_period = checkpointer::trial_period(&checkpointer)?;

        if manifests.is_empty() {
            let apiserver = Workload::find(&workloads, Component::Apiserver, &pods)?;
            ensure!(
                apiserver.is_some_and(|workload| workload.parent(&pods).is_some()),
                "{} has no static control plane in {}, and no self-hosted one",
                master.name,
                options.layout.manifests.display()
            );
        } else {
            checkpointer::check_no_orders(&store)?;
        }
        let mut moves = Vec::new();
        for (manifest, is_resumed) in manifests {
            let component = manifest.component;
            let made = daemon_set::from_static_pod(component, &manifest.pod, &master, trial_period);
            let made = Workload::new(made)?;
            let existing = Workload::find(&workloads, component, &pods)?;
            let checked = match &existing {
                _ if is_resumed => Ok(()),
                Some(theirs) if !theirs.is_made_by_pivot() => check_installers(theirs, &manifest),
                Some(ours) => self.check_same(ours, &made, &master).await,
                None => self.check_new(&made, &workloads).await,
            };
            checked.with_context(|| format!("cannot pivot {}", manifest.file))?;
            let is_new = existing.is_none();
            let workload = existing.unwrap_or(made);
            moves.push(Move { manifest, workload, is_new, shared: None, is_resumed });
        }
        if !moves.is_empty() {
            let workloads = moves.iter().map(|step| &step.workload).chain([&checkpointer]);
            self.check_images(workloads, &master).await?;
        }
        let install = installed.is_none().then_some(checkpointer);
        let mut plan = Plan { master, install, moves, upgrades: Vec::new(), remarks: Vec::new() };
        // Only a run with nothing to move looks again at the workloads of an earlier one.
        let mut self_hosted = Vec::new();
        for component in ORDER.into_iter().filter(|_| plan.moves.is_empty()) {
            self_hosted.extend(Workload::find(&workloads, component, &pods)?);
        }
        let on_this_node = plan.moves.iter().map(|step| &step.workload).chain(&self_hosted);
        for workload in on_this_node.filter(|it| sharing::surges(&it.object)) {
            if let Err(why) = self.check_room(workload, &pods, &plan.master).await {
                plan.remarks.push(surge::unfit(workload, &format!("{why:#}")));
            }
        }
        if shares_ports {
            self.plan_sharing(&mut plan, self_hosted, &pods).await;
        }
        Ok(plan)
    }

    /// A DaemonSet that cannot share its port still works, so nothing is refused for that.
    async fn plan_sharing(&self, plan: &mut Plan, self_hosted: Vec<Workload>, pods: &[Value]) {
        let Plan { master, moves, upgrades, remarks, .. } = plan;
        let mut shared = async |workload: &Workload| {
            let shared = self.shared(workload, pods, master).await;
            shared
                .map_err(|why| remarks.push(surge::not_shared(workload, &format!("{why:#}"))))
                .ok()
        };
        for Move { workload, shared: slot, .. } in moves.iter_mut().filter(|step| step.is_new) {
            *slot = shared(workload).await;
        }
        let is_behind = |it: &Workload| {
            let is_done = pod::has_gate(&it.pod["spec"]) && sharing::surges(&it.object);
            it.is_made_by_pivot() && it.parent(pods).is_some() && !is_done
        };
        for from in self_hosted.into_iter().filter(is_behind) {
            if let Some(to) = shared(&from).await {
                upgrades.push(Upgrade { from, to });
            }
        }
    }

    /// An image that is not here yet is no reason to refuse: the new pod pulls it.
    async fn check_images(
        &self,
        workloads: impl Iterator<Item = &Workload>,
        master: &Master,
    ) -> Result<()> {
        let mut known = ImageCache::default();
        known.refresh(&self.node.cri, BTreeMap::new(), Duration::ZERO).await;
        if let Some(finding) = images::missing_sandbox(&known.images) {
            bail!("{finding}");
        }
        let guards_images = !Kubelet::of(&master.object).shares_pulled_images;
        for Workload { id, pod, .. } in workloads {
            let shape = Shape::of(pod);
            let secret =
                (guards_images && shape.needs_pull_secret).then(images::pull_secret_needed);
            if let Some(finding) = secret.or_else(|| images::local_only(&shape, &known.images)) {
                bail!("{id} would not start at boot: {finding}");
            }
        }
        Ok(())
    }

    async fn check_new(&self, made: &Workload, workloads: &[Workload]) -> Result<()> {
        ensure!(
            workloads.iter().all(|other| other.id != made.id),
            "{} exists and does not ask to be checkpointed: annotate it, or delete it",
            made.id
        );
        self.api.dry_run(made).await.map(drop)
    }

    async fn check_same(&self, ours: &Workload, made: &Workload, master: &Master) -> Result<()> {
        let mut theirs = ours.clone();
        sharing::disable(&mut theirs.object["spec"]["template"]);
        let (theirs, here) = (self.api.dry_run(&theirs).await?, self.api.dry_run(made).await?);
        let difference = diff::between(&theirs, &here, master.address);
        for line in &difference {
            tell!("{line}");
        }
        ensure!(
            difference.is_empty(),
            "it (+) differs from {} (-) in the lines above. Make them agree, and run pivot again",
            ours.id
        );
        Ok(())
    }
}

fn check_installers(workload: &Workload, manifest: &StaticPod) -> Result<()> {
    let mut pod = workload.pod.clone();
    template::admit(&mut pod, &Value::Null);
    check_convertible(&pod).with_context(|| workload.id.to_string())?;
    if let Some(port) = host_ports(&pod).intersection(&host_ports(&manifest.pod)).next() {
        bail!(
            "it and {} both declare port {port}, so the new pod would never be scheduled: \
             remove `ports` from one of them",
            workload.id
        );
    }
    Ok(())
}

fn host_ports(pod: &Value) -> BTreeSet<u64> {
    let field = if pod["spec"]["hostNetwork"] == true { "containerPort" } else { "hostPort" };
    let ports = pod::containers(pod).flat_map(|container| items(&container["ports"]));
    ports.filter_map(|port| port[field].as_u64()).filter(|port| *port != 0).collect()
}

impl Plan {
    /// YAML: the objects that would be created, and the rest as comments.
    pub(super) fn describe(&self, folders: &Folders) -> Result<String> {
        let mut text = String::new();
        if let Some(checkpointer) = &self.install {
            write!(text, "---\n# Create {}\n{}", checkpointer.id, to_yaml(&checkpointer.object)?)?;
        }
        for remark in &self.remarks {
            writeln!(text, "# {remark}")?;
        }
        let shared = self.moves.iter().filter_map(|step| step.shared.as_ref());
        let mut shared = shared.chain(self.upgrades.iter().map(|upgrade| &upgrade.to));
        if shared.any(|workload| Component::of(&workload.pod) == Some(Component::Apiserver)) {
            for object in surge::endpoint_policy()? {
                let (kind, name) = (pod::text(&object["kind"]), pod::name(&object));
                writeln!(text, "# Create {kind} {name}, as in manifests/endpoint-policy.yaml")?;
            }
        }
        for Upgrade { from, .. } in &self.upgrades {
            writeln!(text, "# Roll out {} on every master, to share its port and surge", from.id)?;
        }
        for Move { manifest, workload, is_new, shared, .. } in &self.moves {
            let workload = shared.as_ref().unwrap_or(workload);
            if *is_new {
                write!(text, "---\n# Create {}\n{}", workload.id, to_yaml(&workload.object)?)?;
            } else {
                writeln!(text, "# Use {} as it is", workload.id)?;
            }
            if workload.is_made_by_pivot() {
                let label = node_label(manifest.component);
                writeln!(text, "# Label node {} {label}={SELF_HOSTED}", self.master.name)?;
            }
            let file = &manifest.file;
            let (from, to) = (folders.manifest_path(file), folders.backup_path(file));
            writeln!(text, "# Move {} to {}", from.display(), to.display())?;
        }
        if self.install.is_none() && self.moves.is_empty() && self.upgrades.is_empty() {
            writeln!(text, "# Nothing to do: {} is self-hosted", self.master.name)?;
        }
        Ok(text)
    }
}
