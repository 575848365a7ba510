//! The few fields of CRI v1 that we use, numbered as in its `api.proto`.
//!
//! States are plain integers: prost would read one that it does not know as zero, which is "ready".

use std::collections::BTreeMap;

use prost::Message;

pub(super) const SANDBOX_READY: i32 = 0;
pub(super) const CONTAINER_CREATED: i32 = 0;
pub(super) const CONTAINER_RUNNING: i32 = 1;
pub(super) const CONTAINER_EXITED: i32 = 2;

/// A request with no filter, or a response of which nothing is needed.
#[derive(Message)]
pub(super) struct Empty {}

/// Names a sandbox, a container or an image.
#[derive(Message)]
pub(super) struct ById {
    #[prost(string, tag = "1")]
    pub(super) id: String,
}

#[derive(Message)]
pub(super) struct Version {
    #[prost(string, tag = "2")]
    pub(super) runtime_name: String,
}

#[derive(Message)]
pub(super) struct StatusRequest {
    #[prost(bool, tag = "1")]
    pub(super) verbose: bool,
}

#[derive(Message)]
pub(super) struct SandboxStatusRequest {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(bool, tag = "2")]
    pub(super) verbose: bool,
}

/// The verbose part of the runtime's status or a sandbox's: documents in JSON, by name.
#[derive(Message)]
pub(super) struct Info {
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) info: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    pub(super) items: Vec<Sandbox>,
}

#[derive(Message)]
pub(super) struct Sandbox {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(message, required, tag = "2")]
    pub(super) metadata: SandboxMetadata,
    #[prost(int32, tag = "3")]
    pub(super) state: i32,
    #[prost(int64, tag = "4")]
    pub(super) created_at: i64,
    #[prost(btree_map = "string, string", tag = "5")]
    pub(super) labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "6")]
    pub(super) annotations: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct SandboxMetadata {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) uid: String,
    #[prost(string, tag = "3")]
    pub(super) namespace: String,
    #[prost(uint32, tag = "4")]
    pub(super) attempt: u32,
}

#[derive(Message)]
pub(super) struct SandboxStatusResponse {
    #[prost(message, required, tag = "1")]
    pub(super) status: SandboxStatus,
}

#[derive(Message)]
pub(super) struct SandboxStatus {
    #[prost(message, required, tag = "5")]
    pub(super) network: SandboxNetwork,
}

#[derive(Message)]
pub(super) struct SandboxNetwork {
    #[prost(string, tag = "1")]
    pub(super) ip: String,
}

#[derive(Message)]
pub(super) struct Containers {
    #[prost(message, repeated, tag = "1")]
    pub(super) containers: Vec<Container>,
}

#[derive(Message)]
pub(super) struct Container {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(string, tag = "2")]
    pub(super) sandbox_id: String,
    #[prost(message, required, tag = "3")]
    pub(super) metadata: ContainerMetadata,
    #[prost(int32, tag = "6")]
    pub(super) state: i32,
    #[prost(int64, tag = "7")]
    pub(super) created_at: i64,
    #[prost(btree_map = "string, string", tag = "8")]
    pub(super) labels: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct CreateContainer {
    #[prost(string, tag = "1")]
    pub(super) sandbox_id: String,
    #[prost(message, required, tag = "2")]
    pub(super) config: ContainerConfig,
    #[prost(message, required, tag = "3")]
    pub(super) sandbox_config: SandboxConfig,
}

#[derive(Message)]
pub(super) struct ContainerConfig {
    #[prost(message, required, tag = "1")]
    pub(super) metadata: ContainerMetadata,
    #[prost(message, required, tag = "2")]
    pub(super) image: ImageSpec,
    #[prost(string, repeated, tag = "3")]
    pub(super) command: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub(super) mounts: Vec<Mount>,
    #[prost(btree_map = "string, string", tag = "9")]
    pub(super) labels: BTreeMap<String, String>,
    #[prost(string, tag = "11")]
    pub(super) log_path: String,
}

#[derive(Message)]
pub(super) struct Mount {
    #[prost(string, tag = "1")]
    pub(super) container_path: String,
    #[prost(string, tag = "2")]
    pub(super) host_path: String,
    #[prost(bool, tag = "3")]
    pub(super) readonly: bool,
}

#[derive(Message)]
pub(super) struct SandboxConfig {
    #[prost(message, required, tag = "1")]
    pub(super) metadata: SandboxMetadata,
    #[prost(string, tag = "3")]
    pub(super) log_directory: String,
}

#[derive(Message)]
pub(super) struct ContainerMetadata {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(uint32, tag = "2")]
    pub(super) attempt: u32,
}

#[derive(Message)]
pub(super) struct ContainerStatusResponse {
    #[prost(message, required, tag = "1")]
    pub(super) status: ContainerStatus,
}

#[derive(Message)]
pub(super) struct ContainerStatus {
    #[prost(int64, tag = "6")]
    pub(super) finished_at: i64,
    #[prost(int32, tag = "7")]
    pub(super) exit_code: i32,
    #[prost(string, tag = "10")]
    pub(super) reason: String,
    #[prost(string, tag = "15")]
    pub(super) log_path: String,
}

#[derive(Message)]
pub(super) struct StopContainer {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(int64, tag = "2")]
    pub(super) timeout_seconds: i64,
}

#[derive(Message)]
pub(super) struct ExecSync {
    #[prost(string, tag = "1")]
    pub(super) id: String,
    #[prost(string, repeated, tag = "2")]
    pub(super) command: Vec<String>,
    #[prost(int64, tag = "3")]
    pub(super) timeout_seconds: i64,
}

#[derive(Message)]
pub(super) struct ExecSyncResponse {
    #[prost(int32, tag = "3")]
    pub(super) exit_code: i32,
}

#[derive(Message)]
pub(super) struct ImageStatusRequest {
    #[prost(message, required, tag = "1")]
    pub(super) image: ImageSpec,
    #[prost(bool, tag = "2")]
    pub(super) verbose: bool,
}

#[derive(Message)]
pub(super) struct ImageSpec {
    #[prost(string, tag = "1")]
    pub(super) image: String,
}

#[derive(Message)]
pub(super) struct ImageStatusResponse {
    /// Absent, with no error, when the runtime does not have the image.
    #[prost(message, optional, tag = "1")]
    pub(super) image: Option<ById>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub(super) info: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct ContainerStatsResponse {
    #[prost(message, required, tag = "1")]
    pub(super) stats: ContainerStats,
}

#[derive(Message)]
pub(super) struct ContainerStats {
    #[prost(message, required, tag = "3")]
    pub(super) memory: MemoryUsage,
}

#[derive(Message)]
pub(super) struct MemoryUsage {
    /// A wrapper message, which prost reads as the number.
    #[prost(message, required, tag = "2")]
    pub(super) working_set_bytes: u64,
}
