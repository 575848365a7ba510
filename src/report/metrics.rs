//! The metrics, made afresh for each scrape so that an erased workload leaves no series behind.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::state::{DaemonState, Lead};
use super::{NodeStatus, WorkloadStatus};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

struct Metrics(Registry);

pub(super) fn render(state: &DaemonState) -> Result<String, fmt::Error> {
    let mut metrics = Metrics(Registry::with_prefix("pod_checkpointer"));
    let version = vec![("version", env!("CARGO_PKG_VERSION").to_owned())];
    metrics.gauges("build_info", "The version of this copy", [(version, 1)]);
    metrics.flag("leader", "Whether this copy holds the lock", state.lead().is_some());
    metrics.flag("ready", "Whether this copy works, as /readyz has it", state.readiness().is_ok());

    let decisions = Family::<Labels, Counter>::default();
    for (kind, count) in &state.decisions {
        decisions.get_or_create(&vec![("decision", kind.as_str().to_owned())]).inc_by(*count);
    }
    metrics.0.register("decisions", "Decisions taken by this copy", decisions);

    if let Some(Lead { status, api_answers, .. }) = state.lead() {
        metrics.flag("api_reachable", "Whether the API answers", *api_answers);
        metrics.verdict(status, state.liveness().is_ok());
        metrics.workloads(status);
    }
    let mut page = String::new();
    text::encode(&mut page, &metrics.0)?;
    Ok(page)
}

impl Metrics {
    fn verdict(&mut self, status: &NodeStatus, is_fresh: bool) {
        self.flag(
            "safe_to_reboot",
            "Whether the node is safe to reboot",
            status.safe_to_reboot && is_fresh,
        );
        self.flag("paused", "Whether an operator has paused the node", status.paused);
        let mut reasons = BTreeMap::<Labels, i64>::new();
        for finding in &status.reasons {
            *reasons.entry(vec![("reason", finding.reason.clone())]).or_default() += 1;
        }
        self.gauges("unsafe_reasons", "Findings that make a reboot unsafe", reasons);

        let workloads = status.workloads.iter().map(|w| (w.id(), w.certificate_expiry));
        let all = workloads.chain([("kubelet".to_owned(), status.kubelet_certificate_expiry)]);
        self.gauges(
            "certificate_expiry_timestamp_seconds",
            "When the first certificate of a workload, or of the kubelet, expires",
            all.filter_map(|(id, at)| Some((vec![("workload", id)], at?.as_second()))),
        );
    }

    fn workloads(&mut self, status: &NodeStatus) {
        let mut words = |name, help, label, word: fn(&WorkloadStatus) -> Option<&String>| {
            let labels =
                |w| Some(vec![("workload", WorkloadStatus::id(w)), (label, word(w)?.clone())]);
            self.gauges(name, help, status.workloads.iter().filter_map(labels).map(|l| (l, 1)));
        };
        words("workload_state", "The state of a workload", "state", |w| Some(&w.state));
        words("workload_served_by", "What runs a workload", "by", |w| Some(&w.served_by));
        words("workload_error", "The error of a workload", "reason", |w| {
            w.error.as_ref().map(|error| &error.reason)
        });
        let proven = (status.workloads.iter())
            .map(|w| (vec![("workload", w.id())], w.last_known_good.is_some().into()));
        self.gauges("workload_proven", "Whether a workload has a last known good", proven);
    }

    fn flag(&mut self, name: &str, help: &str, value: bool) {
        let gauge: Gauge = Gauge::default();
        gauge.set(value.into());
        self.0.register(name, help, gauge);
    }

    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, i64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }
}
