//! Keeps a self-hosted Kubernetes control plane alive through power cuts and bad rollouts.
//!
//! The product is the `pod-checkpointer` binary. The library exposes nothing but its entry point.

mod commands;
mod convert;
mod daemon;
mod model;
mod observe;
mod plan;
mod report;
#[cfg(test)]
mod simulation;
mod store;

pub use commands::run;
