//! The API, with an administrator's rights. It goes away while an apiserver changes hands, so a
//! request is repeated until it gets a verdict.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{Method, Request};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, json};

use super::workloads::{self, SELF_HOSTED, Workload, node_label};
use crate::model::pod::{items, text};
use crate::model::{Component, Kind, WorkloadId, pod};
use crate::observe::api::{Credentials, Renewals, describe, server, status_code};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// Longer than an apiserver takes to change hands.
const PATIENCE: Duration = Duration::from_secs(30);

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
        let (host, port) = server(&connection.config);
        let server = format!("{host}:{port}");
        Ok(Self { client: connection.client, server, patience: timeout.min(PATIENCE) })
    }

    /// For a caller that repeats its own question.
    pub(super) fn once(&self) -> Self {
        Self { patience: Duration::ZERO, ..self.clone() }
    }

    pub(super) async fn check_ready(&self) -> Result<()> {
        let answer = self.send(Method::GET, "/readyz", &Value::Null).await;
        let ready = answer.and_then(|answer| answer.context("it has no /readyz"));
        ready.map(drop).with_context(|| format!("the API at {} is not ready", self.server))
    }

    /// Whether any copy of it does its job: the apiserver answers, or the Lease is renewed.
    pub(super) async fn works(&self, component: Component) -> Result<bool> {
        if component == Component::Apiserver {
            return self.check_ready().await.map(|()| true);
        }
        let (namespace, name) = (workloads::NAMESPACE, component.name());
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let (started, mut renewals) = (Instant::now(), Renewals::default());
        while started.elapsed() < self.patience {
            let sent = Instant::now();
            let Some(lease) = self.send(Method::GET, &path, &Value::Null).await? else { break };
            let lease: Lease = serde_json::from_value(lease).context(format!("GET {path}"))?;
            if renewals.note(sent, &lease.spec.unwrap_or_default()).is_some() {
                return Ok(true);
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
        Ok(false)
    }

    pub(super) async fn master(&self, name: &str) -> Result<Master> {
        WorkloadId::new(workloads::NAMESPACE, Kind::Pod, name).context("the node's name")?;
        let node = self.send(Method::GET, &format!("/api/v1/nodes/{name}"), &Value::Null).await?;
        let hint = || format!("the API at {} has no node {name}: see --node-name", self.server);
        node.map(Master::new).with_context(hint)
    }

    pub(super) async fn pods_on(&self, master: &Master) -> Result<Vec<Value>> {
        self.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", master.name)).await
    }

    /// Why the scheduler holds back a pod of this workload, if it does.
    pub(super) async fn why_unscheduled(&self, workload: &Workload) -> Result<Option<String>> {
        let namespace = &workload.id.namespace;
        let unbound = format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=spec.nodeName%3D");
        let pods = self.list(&unbound).await?;
        let conditions = workload.parent(&pods).map(|pod| items(&pod["status"]["conditions"]));
        let mut messages = conditions.into_iter().flatten().filter_map(|c| c["message"].as_str());
        Ok(messages.next().map(str::to_owned))
    }

    pub(super) async fn workloads(&self) -> Result<Vec<Workload>> {
        let mut workloads = Vec::new();
        for (kind, plural) in [("DaemonSet", "daemonsets"), ("Deployment", "deployments")] {
            for mut object in self.list(&format!("/apis/apps/v1/{plural}")).await? {
                (object["apiVersion"], object["kind"]) = ("apps/v1".into(), kind.into());
                workloads.push(Workload::new(object)?);
            }
        }
        Ok(workloads)
    }

    /// Has the API check a DaemonSet, and gives its pod's spec with the defaults. Stores nothing.
    pub(super) async fn rehearse(&self, daemon_set: &Workload) -> Result<Value> {
        let mut object = daemon_set.object.clone();
        // One of its name may exist.
        object["metadata"] = json!({"generateName": format!("{}-", daemon_set.id.name)});
        let path = format!("{}?dryRun=All", collection(&daemon_set.id));
        let accepted = self.send(Method::POST, &path, &object).await?;
        Ok(accepted.context("the namespace does not exist")?["spec"]["template"]["spec"].take())
    }

    pub(super) async fn create(&self, workload: &Workload) -> Result<()> {
        let created = self.send(Method::POST, &collection(&workload.id), &workload.object).await;
        created.map(drop).with_context(|| format!("cannot create {}", workload.id))
    }

    /// With no value, removes the label.
    pub(super) async fn label(
        &self,
        master: &Master,
        component: Component,
        value: Option<&str>,
    ) -> Result<()> {
        let patch = json!({"metadata": {"labels": {node_label(component): value}}});
        let node = format!("/api/v1/nodes/{}", master.name);
        self.send(Method::PATCH, &node, &patch).await?.map(drop).context("the node is gone")
    }

    pub(super) async fn annotate(&self, pod: &Value, key: &str, value: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.send(Method::PATCH, &pod_path(pod), &patch).await.map(drop)
    }

    /// For a pod whose containers have stopped, so it need not wait for them.
    pub(super) async fn delete_pod(&self, pod: &Value) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod::uid(pod)}});
        self.send(Method::DELETE, &pod_path(pod), &options).await.map(drop)
    }

    /// Deletes a DaemonSet of ours that no node is labelled for. Returns whether it did.
    pub(super) async fn delete_if_unused(&self, id: &WorkloadId, of: Component) -> Result<bool> {
        let users = format!("/api/v1/nodes?labelSelector={}%3D{SELF_HOSTED}", node_label(of));
        if !self.list(&users).await?.is_empty() {
            return Ok(false);
        }
        let path = format!("{}/{}", collection(id), id.name);
        Ok(self.send(Method::DELETE, &path, &Value::Null).await?.is_some())
    }

    /// Makes an installer's workload keep off the nodes that are labelled static.
    pub(super) async fn exclude_static_nodes(&self, id: &WorkloadId, of: Component) -> Result<()> {
        let path = format!("{}/{}", collection(id), id.name);
        let Some(object) = self.send(Method::GET, &path, &Value::Null).await? else {
            return Ok(());
        };
        let mut controllers = vec![(path, object.clone())];
        if id.kind == Kind::Deployment {
            // With no other node to go to the rollout never ends, and an old set would come back.
            let sets = format!("/apis/apps/v1/namespaces/{}/replicasets", id.namespace);
            for set in self.list(&sets).await? {
                let mut owners = items(&set["metadata"]["ownerReferences"]);
                if owners.any(|o| o["uid"] == pod::uid(&object)) && set["spec"]["replicas"] != 0 {
                    controllers.push((format!("{sets}/{}", pod::name(&set)), set));
                }
            }
        }
        for (path, controller) in controllers {
            if let Some(patch) = workloads::exclusion(&controller, of) {
                self.send(Method::PATCH, &path, &patch).await?;
            }
        }
        Ok(())
    }

    async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let list = self.send(Method::GET, path, &Value::Null).await?.unwrap_or_default();
        ensure!(list.get("items").is_some(), "GET {path}: the answer is not a list");
        Ok(items(&list["items"]).cloned().collect())
    }

    /// `None` if the object does not exist, or if a repeated request finds its work done.
    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Option<Value>> {
        let started = Instant::now();
        let content_type = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let mut is_repeat = false;
        loop {
            let request = Request::builder().method(&method).uri(path);
            let request = request.header("content-type", content_type).body(body.clone())?;
            let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.client.request_text(request));
            let why = match answer.await {
                Ok(Ok(text)) => return Ok(Some(serde_json::from_str(&text).unwrap_or_default())),
                Ok(Err(error)) => match status_code(&error) {
                    Some(404) => return Ok(None),
                    Some(409) if is_repeat && method == Method::POST => return Ok(None),
                    // An apiserver that is starting has yet to read who may do what.
                    None | Some(403 | 429 | 500..) => describe(&error),
                    Some(_) => bail!("{method} {path}: {}", describe(&error)),
                },
                Err(_) => format!("no answer in {REQUEST_TIMEOUT:?}"),
            };
            if started.elapsed() >= self.patience {
                return Err(anyhow!("{method} {path}: {why}"));
            }
            is_repeat = true;
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

fn collection(id: &WorkloadId) -> String {
    format!("/apis/apps/v1/namespaces/{}/{}s", id.namespace, id.kind.as_str())
}

fn pod_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod::namespace(pod), pod::name(pod))
}
