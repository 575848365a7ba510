//! Keeps a self-hosted Kubernetes control plane alive through power cuts and bad rollouts.
//!
//! The product is the `pod-checkpointer` binary. The library exposes nothing but its entry point.

mod commands;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod convert;
mod daemon;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod model;
mod observe;
#[cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]
mod plan;
mod report;
#[cfg(test)]
mod simulation;
mod store;

#[cfg(fuzzing)]
pub use commands::fuzz::fuzz;
pub use commands::run;
