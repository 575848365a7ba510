//! Keeps a self-hosted Kubernetes control plane alive through power cuts and bad rollouts.
//!
//! The product is the `pod-checkpointer` binary. The library exposes nothing but its entry point.

mod api;
mod bootkube;
mod cli;
mod convert;
mod cri;
mod daemon;
mod input;
mod install;
mod keys;
mod launcher;
mod mounts;
mod node_address;
mod pivot;
mod plan;
mod pod;
mod probe;
mod report;
mod rescue;
mod revision;
mod shape;
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
mod store;
mod task;
mod token;
mod watchdog;
mod workload;

pub use cli::run;
