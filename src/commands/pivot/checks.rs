//! Works out what `pivot` has to do, and refuses what cannot work. Nothing here changes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::cluster::Master;
use super::manifests::{Folders, StaticPod};
use super::plan::{Move, Plan, Source};
use super::surge::Upgrade;
use super::unpivoted::Unpivoted;
use super::workloads::Workload;
use super::{ORDER, Options, Run, address, checkpointer, daemon_set, diff, sharing, surge};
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
pub(super) fn check_convertible(pod: &Value) -> Result<()> {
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
        let socket = self.node.cri.socket().await;
        let new = image.map(|image| checkpointer::for_node(image, socket.as_deref()));
        let checkpointer = match (installed, new.transpose()?) {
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
        let mut plan = Plan {
            master,
            install: installed.is_none().then(|| checkpointer.clone()),
            moves: Vec::new(),
            upgrades: Vec::new(),
            self_hosted: Vec::new(),
            remarks: Vec::new(),
            trial_period,
        };
        for (manifest, is_resumed) in manifests {
            let context = format!("cannot pivot {}", manifest.file);
            let step = self.plan_move(&mut plan, manifest, is_resumed, &workloads, &pods).await;
            plan.moves.push(step.context(context)?);
        }
        if plan.moves.is_empty() {
            // Only a run with nothing to move looks again at the workloads of an earlier one.
            for component in ORDER {
                plan.self_hosted.extend(Workload::find(&workloads, component, &pods)?);
            }
        } else {
            let workloads = plan.moves.iter().map(|step| &step.workload).chain([&checkpointer]);
            self.check_images(workloads, &plan.master).await?;
        }
        let on_this_node = plan.moves.iter().map(|step| &step.workload).chain(&plan.self_hosted);
        for workload in on_this_node.filter(|it| sharing::surges(&it.object)) {
            if let Err(why) = self.check_room(workload, &pods, &plan.master).await {
                plan.remarks.push(surge::unfit(workload, &format!("{why:#}")));
            }
        }
        if shares_ports {
            self.plan_sharing(&mut plan, &pods).await;
        } else {
            plan.moves.iter_mut().for_each(|step| step.shared = None);
        }
        Ok(plan)
    }

    async fn plan_move(
        &self,
        Plan { master, remarks, trial_period, .. }: &mut Plan,
        manifest: StaticPod,
        is_resumed: bool,
        workloads: &[Workload],
        pods: &[Value],
    ) -> Result<Move> {
        let component = manifest.component;
        let convert =
            |pod: &Value| daemon_set::from_static_pod(component, pod, master, *trial_period);
        let made = Workload::new(convert(&manifest.pod))?;
        if let Some(workload) = Workload::find(workloads, component, pods)? {
            if !is_resumed && workload.is_made_by_pivot() {
                remarks.extend(self.compare(&workload, &made, &manifest, master).await?);
            } else if !is_resumed {
                check_installers(&workload, &manifest)?;
            }
            return Ok(Move { manifest, workload, source: Source::Api, shared: None, is_resumed });
        }

        let (source, workload, shared) = match Unpivoted::read(&self.folders, &manifest, master)? {
            Some(earlier) => {
                let (workload, shared) = earlier.daemon_set(&self.folders, &manifest, convert)?;
                remarks.extend(earlier.remarks(shared.as_ref().unwrap_or(&workload)));
                (Source::Unpivoted, workload, shared)
            }
            None => (Source::Manifest, made, None),
        };
        if !is_resumed {
            self.check_new(&workload, workloads).await?;
        }
        if !self.folders.copies(&workload.pod).is_empty() {
            remarks.push(format!(
                "{} mounts the copies that unpivot made of its Secrets and ConfigMaps, so an edit \
                 of those will do nothing. Bring them up to date, and give it its own volumes back",
                workload.id
            ));
        }
        Ok(Move { manifest, workload, source, shared, is_resumed })
    }

    /// A DaemonSet that cannot share its port still works, so nothing is refused for that.
    async fn plan_sharing(&self, plan: &mut Plan, pods: &[Value]) {
        let Plan { master, moves, upgrades, self_hosted, remarks, .. } = plan;
        let mut shared = async |workload: &Workload| {
            let shared = self.shared(workload, pods, master).await;
            shared
                .map_err(|why| remarks.push(surge::not_shared(workload, &format!("{why:#}"))))
                .ok()
        };
        for step in moves.iter_mut().filter(|step| step.source == Source::Manifest) {
            step.shared = shared(&step.workload).await;
        }
        let is_behind = |it: &Workload| {
            let is_done = pod::has_gate(&it.pod["spec"]) && sharing::surges(&it.object);
            it.is_made_by_pivot() && it.parent(pods).is_some() && !is_done
        };
        for from in self_hosted.iter().filter(|it| is_behind(it)).cloned() {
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

    /// The DaemonSet wins. Gives the remarks that say where.
    async fn compare(
        &self,
        ours: &Workload,
        made: &Workload,
        manifest: &StaticPod,
        master: &Master,
    ) -> Result<Vec<String>> {
        let [theirs, here] = [ours, made].map(|it| address::advertised(&it.pod, master.address));
        ensure!(
            theirs == here,
            "it advertises {}, and {} would advertise {} here. Make them agree, or give this \
             master a workload of its own",
            here.unwrap_or_default(),
            ours.id,
            theirs.unwrap_or_default()
        );
        check_no_downgrade(ours, manifest)?;
        let mut theirs = ours.clone();
        sharing::disable(&mut theirs.object["spec"]["template"]);
        let (theirs, here) = (self.api.dry_run(&theirs).await?, self.api.dry_run(made).await?);
        let heading = format!("{} (+) is used, and differs from {} (-):", ours.id, manifest.file);
        Ok(diff::under(heading, diff::between(&here, &theirs, master.address)))
    }
}

/// The DaemonSet outlasts an upgrade if a dead master's Node is left in it, or a pipeline applies it.
pub(super) fn check_no_downgrade(workload: &Workload, manifest: &StaticPod) -> Result<()> {
    let name = manifest.component.name();
    let versioned = |pod| {
        let image = pod::containers(pod).find(|it| it["name"] == name)?["image"].as_str()?;
        let minor: u32 = image.split_once(":v1.")?.1.split('.').next()?.parse().ok()?;
        Some((minor, image))
    };
    if let (Some((theirs, older)), Some((here, newer))) =
        (versioned(&workload.pod), versioned(&manifest.pod))
    {
        ensure!(
            theirs >= here,
            "{} has {older}, which would downgrade it: upgrade that first, with `kubectl -n {} \
             set image daemonset/{} {name}={newer}`",
            workload.id,
            workload.id.namespace,
            workload.id.name
        );
    }
    Ok(())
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
