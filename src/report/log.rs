//! One line for each decision, and two for each outage: its start and its end.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::{NodeStatus, Pass};
use crate::model::{Decision, Finding, Problem, WorkloadId, printable};

/// A list that fails for less than this is just the start or the end of an outage.
const LIST_PATIENCE: Duration = Duration::from_secs(10);

/// Only our own lines, whatever the environment says: kube logs a response that it cannot decode,
/// and that may be a Secret.
pub(crate) fn start_logging(json: bool) {
    let ours = Targets::new().with_target("pod_checkpointer", Level::INFO);
    let lines = tracing_subscriber::fmt().with_writer(|| Stderr).with_target(false);
    if json {
        lines.json().flatten_event(true).finish().with(ours).init();
    } else {
        lines.finish().with(ours).init();
    }
}

/// The subscriber writes each line with one call.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = printable(String::from_utf8_lossy(bytes.trim_ascii_end())) + "\n";
        io::stderr().write_all(line.as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Log {
    runtime_fails: bool,
    /// Since when the API has answered but not listed the pods, and whether that has been logged.
    list_fails: Option<(Instant, bool)>,
    faults: BTreeMap<WorkloadId, Problem>,
    certificates: Vec<Finding>,
}

impl Log {
    pub(super) fn pass(&mut self, pass: &Pass<'_>) {
        self.runtime(pass.runtime.err());
        self.list(pass.api.list_failure());
        for Decision { workload, kind, why, .. } in pass.decisions {
            if kind.is_warning() {
                tracing::warn!(%workload, decision = %kind.as_str(), "{why}");
            } else {
                tracing::info!(%workload, decision = %kind.as_str(), "{why}");
            }
        }
        for (workload, fault) in pass.faults {
            if self.faults.get(workload) != Some(fault) {
                tracing::error!(%workload, "{}", fault.message);
            }
        }
        self.faults.clone_from(pass.faults);
    }

    /// No decision marks the day on which a certificate comes near its end, or reaches it.
    pub(super) fn certificates(&mut self, status: &NodeStatus) {
        let findings = status.reasons.iter().chain(&status.warnings);
        let findings: Vec<_> =
            findings.filter(|finding| finding.reason.starts_with("Certificate")).cloned().collect();
        for new in findings.iter().filter(|finding| !self.certificates.contains(finding)) {
            tracing::warn!(workload = new.workload, "{}", new.message);
        }
        self.certificates = findings;
    }

    pub(super) fn runtime(&mut self, failure: Option<&str>) {
        match (failure, std::mem::replace(&mut self.runtime_fails, failure.is_some())) {
            (Some(why), false) => tracing::warn!(why, "the container runtime does not answer"),
            (None, true) => tracing::info!("the container runtime answers"),
            _ => {}
        }
    }

    fn list(&mut self, failure: Option<String>) {
        let Some(why) = failure else { return self.list_fails = None };
        let (since, logged) = self.list_fails.get_or_insert((Instant::now(), false));
        if since.elapsed() >= LIST_PATIENCE && !std::mem::replace(logged, true) {
            tracing::warn!(why, "the API does not list this node's pods");
        }
    }
}
