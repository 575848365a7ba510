//! Looks at the apiserver, the container runtime, pods' probes and the node's own files.

pub(crate) mod address;
pub(crate) mod api;
pub(crate) mod certificate;
mod clock;
pub(crate) mod credentials;
mod credentials_reader;
pub(crate) mod cri;
pub(crate) mod disk;
mod etcd;
mod fault_log;
mod grpc;
pub(crate) mod host_paths;
pub(crate) mod listeners;
pub(crate) mod mounts;
mod probe;
mod probes;
pub(crate) mod task;

pub(crate) use self::clock::now;
pub(crate) use self::credentials_reader::CredentialsReader;
pub(crate) use self::etcd::EtcdWatch;
pub(crate) use self::fault_log::FaultLog;
pub(crate) use self::probes::Probes;
