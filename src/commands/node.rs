//! The flags that say where things are on a node. The daemon and the commands share them.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::observe::cri;
use crate::store::Layout;

#[derive(Args, Clone)]
#[command(next_help_heading = "This node")]
pub(crate) struct NodeArgs {
    /// The kubelet's manifest folder
    #[arg(long, value_name = "DIR", default_value = Layout::DEFAULT_MANIFESTS, value_parser = absolute)]
    pod_manifest_path: PathBuf,

    /// The store
    #[arg(long, value_name = "DIR", default_value = Layout::DEFAULT_STORE, value_parser = absolute)]
    checkpoint_path: PathBuf,

    /// The file whose lock picks the leader
    #[arg(long, value_name = "FILE", default_value = "/var/run/lock/pod-checkpointer.lock")]
    pub(crate) lock_file: PathBuf,

    /// The runtime's socket [default: the first usual one that answers]
    #[arg(long, value_name = "SOCKET", value_parser = socket)]
    container_runtime_endpoint: Option<String>,

    /// The image service's socket [default: the runtime's]
    #[arg(long, value_name = "SOCKET", value_parser = socket)]
    image_service_endpoint: Option<String>,

    /// How long to wait for the runtime to answer
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = positive_duration)]
    runtime_request_timeout: Duration,
}

impl NodeArgs {
    pub(crate) fn layout(&self) -> Layout {
        Layout { store: self.checkpoint_path.clone(), manifests: self.pod_manifest_path.clone() }
    }

    pub(crate) fn runtime(&self) -> cri::Endpoints {
        cri::Endpoints {
            runtime: self.container_runtime_endpoint.clone(),
            images: self.image_service_endpoint.clone(),
            timeout: self.runtime_request_timeout,
        }
    }
}

/// Manifests name these paths, and the kubelet has another working directory.
pub(super) fn absolute(text: &str) -> std::io::Result<PathBuf> {
    Ok(std::path::absolute(text)?.components().collect())
}

pub(super) fn socket(text: &str) -> Result<String, &'static str> {
    let path = text.strip_prefix("unix://").unwrap_or(text);
    path.starts_with('/').then(|| path.to_owned()).ok_or("expected unix:///PATH or /PATH")
}

/// A Go duration, such as `90s` or `1m30s`.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<kube::core::Duration>().ok();
    // The parser reads nothing as zero, and the conversion drops a sign.
    let parsed = parsed.filter(|duration| !text.is_empty() && !duration.is_negative());
    parsed.map(Duration::from).ok_or("expected a duration such as 30s or 1m30s")
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or("it must be more than zero")
}
