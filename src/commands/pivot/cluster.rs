//! The API, with an administrator's rights. It goes away while an apiserver changes hands, so a
//! request is repeated until it gets a verdict.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{
    DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::workloads::{self, SELF_HOSTED, Workload, node_label};
use crate::model::pod::{items, text};
use crate::model::{Component, Kind, WorkloadId, pod};
use crate::observe::api::{Credentials, Renewals, server, untyped, within};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// Longer than an apiserver takes to change hands.
const PATIENCE: Duration = Duration::from_secs(30);

type Objects = kube::Api<DynamicObject>;

#[derive(Clone)]
pub(super) struct Api {
    client: kube::Client,
    server: String,
    patience: Duration,
}

/// This node, as the API has it.
pub(super) struct Master {
    pub(super) name: String,
    /// What its pods see as `status.hostIP`.
    pub(super) address: Option<IpAddr>,
    pub(super) object: Value,
}

impl Master {
    pub(super) fn new(object: Value) -> Self {
        let address = ["InternalIP", "ExternalIP"].into_iter().find_map(|kind| {
            let address = items(&object["status"]["addresses"]).find(|a| a["type"] == kind)?;
            text(&address["address"]).parse().ok()
        });
        Self { name: pod::name(&object).to_owned(), address, object }
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        pod::label(&self.object, key)
    }
}

impl Api {
    pub(super) async fn connect(kubeconfig: &Path, timeout: Duration) -> Result<Self> {
        let connection = Credentials::read(Some(kubeconfig))?.connect().await?;
        Ok(Self::new(connection.client, &connection.config, timeout))
    }

    pub(super) fn new(client: kube::Client, config: &kube::Config, timeout: Duration) -> Self {
        let (host, port) = server(config);
        Self { client, server: format!("{host}:{port}"), patience: timeout.min(PATIENCE) }
    }

    /// For a caller that repeats its own question.
    pub(super) fn once(&self) -> Self {
        Self { patience: Duration::ZERO, ..self.clone() }
    }

    pub(super) async fn check_ready(&self) -> Result<()> {
        let request = http::Request::get("/readyz").body(Vec::new())?;
        let answer = self
            .send("GET /readyz", async || self.client.request_text(request.clone()).await)
            .await;
        let ready = answer.and_then(|answer| answer.context("it has no /readyz"));
        ready.map(drop).with_context(|| format!("the API at {} is not ready", self.server))
    }

    /// Whether any copy of it does its job: the apiserver answers, or the Lease is renewed.
    pub(super) async fn works(&self, component: Component) -> Result<bool> {
        if component == Component::Apiserver {
            return self.check_ready().await.map(|()| true);
        }
        let leases = kube::Api::<Lease>::namespaced(self.client.clone(), workloads::NAMESPACE);
        let (name, what) = (component.name(), "cannot read the Lease");
        let (started, mut renewals) = (Instant::now(), Renewals::default());
        while started.elapsed() < self.patience {
            let sent = Instant::now();
            let Some(lease) = self.send(what, async || leases.get(name).await).await? else {
                break;
            };
            if renewals.note(sent, &lease.spec.unwrap_or_default()).is_some() {
                return Ok(true);
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
        Ok(false)
    }

    pub(super) async fn master(&self, name: &str) -> Result<Master> {
        WorkloadId::new(workloads::NAMESPACE, Kind::Pod, name).context("the node's name")?;
        let node = self.get(&self.nodes(), name).await?;
        let hint = || format!("the API at {} has no node {name}: see --node-name", self.server);
        node.map(Master::new).with_context(hint)
    }

    pub(super) async fn pods_on(&self, master: &Master) -> Result<Vec<Value>> {
        let on_master = ListParams::default().fields(&format!("spec.nodeName={}", master.name));
        self.list(&self.pods(None), &on_master).await
    }

    /// Why the scheduler holds back a pod of this workload, if it does.
    pub(super) async fn why_unscheduled(&self, workload: &Workload) -> Result<Option<String>> {
        let unbound = ListParams::default().fields("spec.nodeName=");
        let pods = self.list(&self.pods(Some(&workload.id.namespace)), &unbound).await?;
        let conditions = workload.parent(&pods).map(|pod| items(&pod["status"]["conditions"]));
        let mut messages = conditions.into_iter().flatten().filter_map(|c| c["message"].as_str());
        Ok(messages.next().map(str::to_owned))
    }

    pub(super) async fn workloads(&self) -> Result<Vec<Workload>> {
        let mut workloads = Vec::new();
        for (kind, name) in [(Kind::DaemonSet, "DaemonSet"), (Kind::Deployment, "Deployment")] {
            for mut object in
                self.list(&self.controllers(kind, None), &ListParams::default()).await?
            {
                (object["apiVersion"], object["kind"]) = ("apps/v1".into(), name.into());
                workloads.push(Workload::new(object)?);
            }
        }
        Ok(workloads)
    }

    /// Has the API check a DaemonSet, and gives its pod's spec with the defaults. Stores nothing.
    pub(super) async fn dry_run(&self, daemon_set: &Workload) -> Result<Value> {
        let mut object = daemon_set.object.clone();
        // One of its name may exist.
        object["metadata"] = json!({"generateName": format!("{}-", daemon_set.id.name)});
        let object = DynamicObject::deserialize(object)?;
        let daemon_sets = self.controllers(Kind::DaemonSet, Some(&daemon_set.id.namespace));
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let what = format!("the API does not take {}", daemon_set.id);
        let accepted =
            self.send(&what, async || daemon_sets.create(&params, &object).await).await?;
        Ok(accepted.context("the namespace does not exist")?.data["spec"]["template"]["spec"]
            .take())
    }

    pub(super) async fn create(&self, workload: &Workload) -> Result<()> {
        let (id, object) = (&workload.id, DynamicObject::deserialize(&workload.object)?);
        let (controllers, mut tries) = (self.controllers(id.kind, Some(&id.namespace)), 0);
        let create = async || {
            tries += 1;
            match controllers.create(&PostParams::default(), &object).await {
                // An earlier try got through after all.
                Err(kube::Error::Api(status)) if status.code == 409 && tries > 1 => Ok(()),
                outcome => outcome.map(drop),
            }
        };
        self.send(&format!("cannot create {id}"), create).await.map(drop)
    }

    pub(super) async fn controller(&self, id: &WorkloadId) -> Result<Option<Value>> {
        self.get(&self.controllers(id.kind, Some(&id.namespace)), &id.name).await
    }

    pub(super) async fn change(&self, id: &WorkloadId, patch: &Value) -> Result<()> {
        let controllers = self.controllers(id.kind, Some(&id.namespace));
        self.patch(&controllers, &id.name, patch).await?.with_context(|| format!("{id} is gone"))
    }

    /// An admission policy or its binding. One that exists is left as it is.
    pub(super) async fn add_policy(&self, object: &Value) -> Result<()> {
        let (policies, name) = (self.policies(object), pod::name(object));
        let object = DynamicObject::deserialize(object)?;
        let create = async || match policies.create(&PostParams::default(), &object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            outcome => outcome.map(drop),
        };
        let created = self.send(&format!("cannot create {name}"), create).await?;
        created.context("the API has no ValidatingAdmissionPolicy")
    }

    /// A policy or its binding as the API has it, or `None`.
    pub(super) async fn policy(&self, like: &Value) -> Result<Option<Value>> {
        self.get(&self.policies(like), pod::name(like)).await
    }

    pub(super) async fn change_policy(&self, like: &Value, patch: &Value) -> Result<()> {
        self.patch(&self.policies(like), pod::name(like), patch).await.map(drop)
    }

    pub(super) async fn remove_policy(&self, object: &Value) -> Result<()> {
        self.delete(&self.policies(object), pod::name(object), &DeleteParams::default())
            .await
            .map(drop)
    }

    /// With no value, removes the label.
    pub(super) async fn label(
        &self,
        master: &Master,
        component: Component,
        value: Option<&str>,
    ) -> Result<()> {
        let patch = json!({"metadata": {"labels": {node_label(component): value}}});
        self.patch(&self.nodes(), &master.name, &patch).await?.context("the node is gone")
    }

    pub(super) async fn annotate(&self, pod: &Value, key: &str, value: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.patch(&self.pods(Some(pod::namespace(pod))), pod::name(pod), &patch).await.map(drop)
    }

    /// For a pod whose containers have stopped, so it need not wait for them.
    pub(super) async fn delete_pod(&self, pod: &Value) -> Result<()> {
        let same_pod =
            Preconditions { uid: Some(pod::uid(pod).to_owned()), resource_version: None };
        let params = DeleteParams::default().grace_period(0).preconditions(same_pod);
        self.delete(&self.pods(Some(pod::namespace(pod))), pod::name(pod), &params).await.map(drop)
    }

    /// Deletes a DaemonSet of ours that no node is labelled for. Returns whether it did.
    pub(super) async fn delete_if_unused(&self, id: &WorkloadId, of: Component) -> Result<bool> {
        let users = ListParams::default().labels(&format!("{}={SELF_HOSTED}", node_label(of)));
        if !self.list(&self.nodes(), &users).await?.is_empty() {
            return Ok(false);
        }
        let controllers = self.controllers(id.kind, Some(&id.namespace));
        Ok(self.delete(&controllers, &id.name, &DeleteParams::default()).await?.is_some())
    }

    /// Makes an installer's workload keep off the nodes that are labelled static.
    pub(super) async fn exclude_static_nodes(&self, id: &WorkloadId, of: Component) -> Result<()> {
        let workloads = self.controllers(id.kind, Some(&id.namespace));
        let sets = untyped::<ReplicaSet>(&self.client, Some(&id.namespace));
        let Some(object) = self.controller(id).await? else { return Ok(()) };
        let mut controllers = vec![(&workloads, object.clone())];
        if id.kind == Kind::Deployment {
            // With no other node to go to the rollout never ends, and an old set would come back.
            for set in self.list(&sets, &ListParams::default()).await? {
                let mut owners = items(&set["metadata"]["ownerReferences"]);
                if owners.any(|o| o["uid"] == pod::uid(&object)) && set["spec"]["replicas"] != 0 {
                    controllers.push((&sets, set));
                }
            }
        }
        for (objects, controller) in controllers {
            if let Some(patch) = workloads::exclusion(&controller, of) {
                self.patch(objects, pod::name(&controller), &patch).await?;
            }
        }
        Ok(())
    }

    fn policies(&self, like: &Value) -> Objects {
        if like["kind"] == "ValidatingAdmissionPolicy" {
            untyped::<ValidatingAdmissionPolicy>(&self.client, None)
        } else {
            untyped::<ValidatingAdmissionPolicyBinding>(&self.client, None)
        }
    }

    fn nodes(&self) -> Objects {
        untyped::<Node>(&self.client, None)
    }

    fn pods(&self, namespace: Option<&str>) -> Objects {
        untyped::<Pod>(&self.client, namespace)
    }

    fn controllers(&self, kind: Kind, namespace: Option<&str>) -> Objects {
        if kind == Kind::Deployment {
            untyped::<Deployment>(&self.client, namespace)
        } else {
            untyped::<DaemonSet>(&self.client, namespace)
        }
    }

    async fn get(&self, objects: &Objects, name: &str) -> Result<Option<Value>> {
        let what = format!("GET {}/{name}", objects.resource_url());
        Ok(self.send(&what, async || objects.get(name).await).await?.map(|object| json!(object)))
    }

    async fn list(&self, objects: &Objects, params: &ListParams) -> Result<Vec<Value>> {
        let what = format!("GET {}", objects.resource_url());
        let list = self.send(&what, async || objects.list(params).await).await?;
        let list = list.with_context(|| format!("{what}: there is no such list"))?;
        Ok(list.iter().map(|object| json!(object)).collect())
    }

    async fn patch(&self, objects: &Objects, name: &str, patch: &Value) -> Result<Option<()>> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let what = format!("PATCH {}/{name}", objects.resource_url());
        self.send(&what, async || objects.patch(name, &params, &patch).await.map(drop)).await
    }

    async fn delete(
        &self,
        objects: &Objects,
        name: &str,
        params: &DeleteParams,
    ) -> Result<Option<()>> {
        let what = format!("DELETE {}/{name}", objects.resource_url());
        self.send(&what, async || objects.delete(name, params).await.map(drop)).await
    }

    /// `None` if the object does not exist. An error starts with `what`.
    async fn send<T>(
        &self,
        what: &str,
        mut request: impl AsyncFnMut() -> kube::Result<T>,
    ) -> Result<Option<T>> {
        let started = Instant::now();
        loop {
            let failure = match within(REQUEST_TIMEOUT, request()).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(failure) => failure,
            };
            match failure.code {
                Some(404) => return Ok(None),
                // An apiserver that is starting has yet to read who may do what.
                None | Some(403 | 429 | 500..) if started.elapsed() < self.patience => {}
                _ => return Err(failure).context(what.to_owned()),
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}
