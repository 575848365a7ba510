//! Calls to the runtime, each with a deadline.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use prost::Message;
use serde_json::Value;
use tonic::transport::{Channel, Endpoint};

use super::messages::{self, ById, Empty};
use crate::model::{ImageConfig, pod};
use crate::observe::grpc::unary;

const USUAL_SOCKETS: [&str; 7] = [
    "/run/containerd/containerd.sock",
    // bootkube's DaemonSet mounts only /var/run.
    "/var/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/var/run/crio/crio.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/run/cri-dockerd.sock",
];
/// A new container's file system may have to be unpacked first.
const CREATION: Duration = Duration::from_mins(1);
const VERSION: &str = "/runtime.v1.RuntimeService/Version";
const SANDBOX_STATUS: &str = "/runtime.v1.RuntimeService/PodSandboxStatus";

#[derive(Clone, Debug)]
pub(crate) struct Endpoints {
    /// A socket's path. With none, it is the first usual one that answers.
    pub(crate) runtime: Option<String>,
    pub(crate) images: Option<String>,
    pub(crate) timeout: Duration,
}

/// Connects on first use, and again after any failure: a restarted runtime makes a new socket.
#[derive(Clone)]
pub(crate) struct Client {
    endpoints: Rc<Endpoints>,
    channels: Rc<RefCell<Option<Channels>>>,
}

#[derive(Clone)]
struct Channels {
    runtime: Channel,
    images: Channel,
    socket: Rc<str>,
}

impl Client {
    pub(crate) fn new(endpoints: Endpoints) -> Self {
        Self { endpoints: Rc::new(endpoints), channels: Rc::default() }
    }

    pub(crate) async fn check(&self) -> Result<()> {
        self.channels().await.map(drop)
    }

    /// The one that was given, or else the usual one that answers.
    pub(crate) async fn socket(&self) -> Option<String> {
        match &self.endpoints.runtime {
            Some(given) => Some(given.clone()),
            None => Some(self.channels().await.ok()?.socket.to_string()),
        }
    }

    pub(super) async fn sandboxes(&self) -> Result<messages::Sandboxes> {
        self.call("/runtime.v1.RuntimeService/ListPodSandbox", Empty {}, Duration::ZERO).await
    }

    pub(super) async fn containers(&self) -> Result<messages::Containers> {
        self.call("/runtime.v1.RuntimeService/ListContainers", Empty {}, Duration::ZERO).await
    }

    pub(super) async fn container_status(
        &self,
        id: &str,
    ) -> Result<messages::ContainerStatusResponse> {
        let request = ById { id: id.to_owned() };
        self.call("/runtime.v1.RuntimeService/ContainerStatus", request, Duration::ZERO).await
    }

    pub(crate) async fn log_path(&self, container: &str) -> Result<String> {
        Ok(self.container_status(container).await?.status.log_path)
    }

    /// In bytes.
    pub(crate) async fn working_set(&self, container: &str) -> Result<u64> {
        let (method, id) = ("/runtime.v1.RuntimeService/ContainerStats", container.to_owned());
        let response: messages::ContainerStatsResponse =
            self.call(method, ById { id }, Duration::ZERO).await?;
        Ok(response.stats.memory.working_set_bytes)
    }

    pub(crate) async fn sandbox_address(&self, id: &str) -> Result<IpAddr> {
        let response: messages::SandboxStatusResponse =
            self.call(SANDBOX_STATUS, ById { id: id.to_owned() }, Duration::ZERO).await?;
        response.status.network.ip.parse().context("the sandbox has no address")
    }

    /// Kills the container once `grace` has passed, and returns when it has gone.
    pub(crate) async fn stop(&self, container: &str, grace: Duration) -> Result<()> {
        let timeout_seconds = grace.as_secs().try_into().unwrap_or(i64::MAX);
        let request = messages::StopContainer { id: container.to_owned(), timeout_seconds };
        let Empty {} =
            self.call("/runtime.v1.RuntimeService/StopContainer", request, grace).await?;
        Ok(())
    }

    /// Runs a command in a container, and gives its exit code. Its output is never read.
    pub(crate) async fn exec(
        &self,
        container: &str,
        command: Vec<String>,
        timeout: Duration,
    ) -> Result<i32> {
        let timeout_seconds = timeout.as_secs().try_into().unwrap_or(i64::MAX);
        let request = messages::ExecSync { id: container.to_owned(), command, timeout_seconds };
        let messages::ExecSyncResponse { exit_code } =
            self.call("/runtime.v1.RuntimeService/ExecSync", request, timeout).await?;
        Ok(exit_code)
    }

    /// Removes the exited containers of this name in all of a pod's sandboxes, the newest last.
    pub(crate) async fn remove_exited(&self, pod_uid: &str, name: &str) -> Result<()> {
        let (sandboxes, all) =
            futures::future::try_join(self.sandboxes(), self.containers()).await?;
        let is_inside = |container: &messages::Container| {
            sandboxes
                .items
                .iter()
                .any(|s| s.id == container.sandbox_id && s.metadata.uid == pod_uid)
        };
        let mut exited = all.containers;
        exited.retain(|c| {
            c.state == messages::CONTAINER_EXITED && c.metadata.name == name && is_inside(c)
        });
        exited.sort_by_key(|container| container.metadata.attempt);
        for container in exited {
            self.remove(container.id).await?;
        }
        Ok(())
    }

    pub(super) async fn create(&self, request: messages::CreateContainer) -> Result<()> {
        let method = "/runtime.v1.RuntimeService/CreateContainer";
        self.call(method, request, CREATION).await.map(|Empty {}| ())
    }

    pub(super) async fn remove(&self, id: String) -> Result<()> {
        let method = "/runtime.v1.RuntimeService/RemoveContainer";
        self.call(method, ById { id }, Duration::ZERO).await.map(|Empty {}| ())
    }

    pub(super) async fn runtime_name(&self) -> Result<String> {
        let version: messages::Version = self.call(VERSION, Empty {}, Duration::ZERO).await?;
        Ok(version.runtime_name)
    }

    /// The one in its configuration. containerd 2 does not tell that, so its newest sandbox's counts.
    pub(super) async fn sandbox_image(&self) -> Result<Option<String>> {
        let image = |messages::Info { info }, document, pointer| {
            let found = verbose(&info, document).pointer(pointer)?.as_str().map(str::to_owned);
            found.filter(|image| !image.is_empty())
        };
        let (method, request) =
            ("/runtime.v1.RuntimeService/Status", messages::StatusRequest { verbose: true });
        let status = self.call(method, request, Duration::ZERO).await?;
        if let Some(configured) = image(status, "config", "/sandboxImage") {
            return Ok(Some(configured));
        }
        let sandboxes = self.sandboxes().await?.items.into_iter();
        let newest = sandboxes.max_by_key(|s| (s.state == messages::SANDBOX_READY, s.created_at));
        let Some(messages::Sandbox { id, .. }) = newest else { return Ok(None) };
        let annotation = "/runtimeSpec/annotations/io.kubernetes.cri.podsandbox.image-name";
        let request = messages::SandboxStatusRequest { id, verbose: true };
        Ok(image(self.call(SANDBOX_STATUS, request, Duration::ZERO).await?, "info", annotation))
    }

    pub(crate) async fn has_image(&self, image: &str) -> Result<bool> {
        Ok(self.image_id(image).await?.is_some())
    }

    pub(super) async fn image_id(&self, image: &str) -> Result<Option<String>> {
        Ok(self.image_status(image, false).await?.image.map(|image| image.id))
    }

    /// containerd and CRI-O both put the image's configuration in their verbose answer.
    pub(crate) async fn image_config(&self, image: &str) -> Result<Option<ImageConfig>> {
        let info = verbose(&self.image_status(image, true).await?.info, "info");
        let config = info.pointer("/imageSpec/config");
        let words =
            |list: &Value| pod::items(list).map(|word| pod::text(word).to_owned()).collect();
        Ok(config
            .map(|c| ImageConfig { entrypoint: words(&c["Entrypoint"]), cmd: words(&c["Cmd"]) }))
    }

    async fn image_status(
        &self,
        image: &str,
        verbose: bool,
    ) -> Result<messages::ImageStatusResponse> {
        let image = messages::ImageSpec { image: image.to_owned() };
        let request = messages::ImageStatusRequest { image, verbose };
        self.call("/runtime.v1.ImageService/ImageStatus", request, Duration::ZERO).await
    }

    async fn call<Q, R>(&self, method: &'static str, request: Q, extra_time: Duration) -> Result<R>
    where
        Q: Message + 'static,
        R: Message + Default + 'static,
    {
        let Channels { runtime, images, .. } = self.channels().await?;
        let channel = if method.contains("ImageService") { images } else { runtime };
        let timeout = self.endpoints.timeout.saturating_add(extra_time);
        unary(channel, method, request, timeout).await.inspect_err(|_| drop(self.channels.take()))
    }

    async fn channels(&self) -> Result<Channels> {
        if let Some(channels) = self.channels.borrow().clone() {
            return Ok(channels);
        }
        let (socket, runtime) = match &self.endpoints.runtime {
            Some(socket) => (socket.as_str(), self.connect(socket).await?),
            None => self.connect_to_usual().await?,
        };
        let images = self.endpoints.images.as_deref().map(channel).transpose()?;
        let images = images.unwrap_or_else(|| runtime.clone());
        let channels = Channels { images, runtime, socket: socket.into() };
        Ok(self.channels.borrow_mut().insert(channels).clone())
    }

    async fn connect_to_usual(&self) -> Result<(&'static str, Channel)> {
        let mut first_error = None;
        for socket in USUAL_SOCKETS.iter().filter(|socket| std::path::Path::new(socket).exists()) {
            match self.connect(socket).await {
                Ok(channel) => return Ok((socket, channel)),
                Err(error) => drop(first_error.get_or_insert(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            anyhow!("none of the usual sockets exists: set --container-runtime-endpoint")
        }))
    }

    async fn connect(&self, socket: &str) -> Result<Channel> {
        let channel = channel(socket)?;
        let answer = unary(channel.clone(), VERSION, Empty {}, self.endpoints.timeout).await;
        let Empty {} = answer.with_context(|| format!("no CRI v1 runtime answers at {socket}"))?;
        Ok(channel)
    }
}

/// One document of a verbose answer, or null.
fn verbose(info: &BTreeMap<String, String>, document: &str) -> Value {
    info.get(document).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn channel(socket: &str) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("unix://{socket}"));
    Ok(endpoint.with_context(|| format!("{socket} is not a socket's path"))?.connect_lazy())
}
