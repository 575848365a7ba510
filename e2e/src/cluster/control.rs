//! What a cluster can do, and the static control: the same steps on plain static pods, which a
//! self-hosted cluster must do no worse than.

use std::collections::VecDeque;
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Cluster, Spec, Start};
use crate::image::BUSYBOX;
use crate::sandbox::Sandbox;
use crate::shell::Run;
use crate::wait;

/// What the control has not done by then, it is taken to be unable to do.
const CONTROL_PATIENCE: Duration = Duration::from_mins(1);

/// Each includes the ones before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ability {
    Nothing,
    Answer,
    CreatePods,
    SchedulePods,
    RunPods,
}

/// What the control could do at each comparison that is still to come.
pub(super) type Comparison = VecDeque<Ability>;

impl Cluster {
    /// Does the steps to a static cluster, and then to the one of `spec`.
    pub(crate) fn beside_control(
        sandbox: &Sandbox,
        spec: Spec,
        steps: fn(&Self) -> Result<()>,
    ) -> Result<()> {
        wait::note("first, the static control");
        let abilities = Self::with(sandbox, Spec { start: Start::Static, ..spec }, |control| {
            steps(control).map(|()| control.comparison().clone())
        })?;
        ensure!(abilities.back() == Some(&Ability::RunPods), "the control ends at {abilities:?}");
        wait::note(format!("now {spec}"));
        Self::with(sandbox, spec, |cluster| {
            *cluster.comparison() = abilities;
            steps(cluster)
        })
    }

    /// Notes what the control can do at this step. The self-hosted cluster must then come to do as much.
    pub(crate) fn compare(&self, step: &str) -> Result<()> {
        if self.is_self_hosted() {
            let control = self.comparison().pop_front().context("the control made no such step")?;
            return self.wait_until_able(control, &format!("{step}, it can {control:?} as well"));
        }
        let mut canary = Canary { cluster: self, name: None };
        let mut best = Ability::Nothing;
        let _may_fall_short = wait::within(CONTROL_PATIENCE, "it runs a pod", || {
            best = best.max(canary.ability());
            ensure!(best == Ability::RunPods);
            Ok(())
        });
        wait::note(format!("{step}, the control can {best:?}"));
        self.comparison().push_back(best);
        canary.remove()
    }

    /// Waits until the controller manager and the scheduler do their work: a new pod gets a node.
    pub(crate) fn wait_until_pods_are_scheduled(&self) -> Result<()> {
        self.wait_until_able(Ability::SchedulePods, "a new pod is created and scheduled")
    }

    fn wait_until_able(&self, wanted: Ability, what: &str) -> Result<()> {
        let mut canary = Canary { cluster: self, name: None };
        wait::until(what, || {
            let ability = canary.ability();
            ensure!(ability >= wanted, "it can only {ability:?}");
            Ok(())
        })?;
        canary.remove()
    }

    fn comparison(&self) -> MutexGuard<'_, Comparison> {
        self.comparison.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A new `ReplicaSet`, whose pod may run anywhere.
struct Canary<'a> {
    cluster: &'a Cluster,
    name: Option<String>,
}

impl Canary<'_> {
    fn ability(&mut self) -> Ability {
        self.name = self.name.take().or_else(|| self.create().ok());
        let (Some(name), Ok(pods)) = (&self.name, self.cluster.list("pods -l app=canary")) else {
            return Ability::Nothing;
        };
        let ours = pods.iter().filter(|pod| pod["metadata"]["ownerReferences"][0]["name"] == *name);
        let abilities = ours.map(|pod| match &pod["spec"]["nodeName"] {
            _ if pod["status"]["phase"] == "Running" => Ability::RunPods,
            node if node.is_string() => Ability::SchedulePods,
            _ => Ability::CreatePods,
        });
        abilities.max().unwrap_or(Ability::Answer)
    }

    fn create(&self) -> Result<String> {
        let labels = json!({"app": "canary"});
        let spec = json!({
            "terminationGracePeriodSeconds": 0,
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "canary", "image": BUSYBOX}],
        });
        let canary = json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"generateName": "canary-"},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": spec},
            },
        });
        let create = "create --validate=false -o jsonpath={.metadata.name} -f -";
        self.cluster.kubectl_command(create).feed(&canary.to_string())
    }

    fn remove(self) -> Result<()> {
        let Some(name) = &self.name else { return Ok(()) };
        let delete = format!("delete replicaset/{name} --wait=false --ignore-not-found");
        wait::quietly("the ReplicaSet is deleted", || self.cluster.kubectl(&delete)).map(drop)
    }
}
