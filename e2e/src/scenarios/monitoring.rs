//! A real Prometheus, with the overlay and the alert rules as they are shipped.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Scenario, adopt, changes};
use crate::cluster::{APISERVER, Cluster, Start};
use crate::shell::{self, Run};
use crate::wait;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/alerts.yaml");
/// On the sandbox's own loopback.
const PROMETHEUS: &str = "127.0.0.1:9090";
/// The alert waits for five minutes.
const UNTIL_FIRING: Duration = Duration::from_mins(10);

pub(super) fn scenarios() -> Vec<Scenario> {
    vec![Scenario::new("monitoring_alert_fires", Start::SelfHosted, alert_fires).soak()]
}

fn alert_fires(cluster: &Cluster) -> Result<()> {
    adopt::install(cluster, "prometheus")?;
    let target = format!("{}:10271", cluster.node().address());
    let config = json!({
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [RULES],
        "scrape_configs": [{"job_name": "checkpointer", "static_configs": [{"targets": [target]}]}],
    });
    shell::write(cluster.scratch().join("prometheus.yml"), config.to_string())?;
    let mut prometheus = cmd!("prometheus", "--web.listen-address", PROMETHEUS)
        .words("--config.file prometheus.yml --storage.tsdb.path prometheus --log.level warn")
        .current_dir(cluster.scratch())
        .spawn()
        .context("start Prometheus")?;
    let outcome = bad_rollout_and_undo(cluster);
    prometheus.kill()?;
    prometheus.wait()?;
    outcome
}

fn bad_rollout_and_undo(cluster: &Cluster) -> Result<()> {
    let is_quiet = || {
        ensure!(!query("pod_checkpointer_safe_to_reboot == 1")?.is_empty(), "it is not safe");
        let alerts = query("ALERTS")?;
        ensure!(alerts.is_empty(), "{alerts:?}");
        Ok(())
    };
    wait::until("the node is scraped and safe, with no alert", is_quiet)?;
    cluster.wait_until_settled()?;

    changes::bad_flag(cluster)?;
    let firing = wait::within(UNTIL_FIRING, "an alert fires", || {
        query(r#"ALERTS{alertstate="firing"}"#)?.pop().context("none does")
    })?;
    let labels = &firing["metric"];
    wait::note(format!("it fires: {labels}"));
    let workload = format!("kube-system/daemonset/{APISERVER}");
    ensure!(labels["alertname"] == "PodCheckpointError" && labels["workload"] == workload);

    wait::until("the rollout is undone", || cluster.undo(APISERVER))?;
    wait::until("the alert has ended", is_quiet)
}

fn query(expression: &str) -> Result<Vec<Value>> {
    let answer = cmd!("curl", "-fsS", "--data-urlencode", format!("query={expression}"))
        .arg(format!("http://{PROMETHEUS}/api/v1/query"))
        .run()?;
    Ok(serde_json::from_value(serde_json::from_str::<Value>(&answer)?["data"]["result"].take())?)
}
