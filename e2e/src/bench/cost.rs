//! What the daemon costs, by the kernel's accounts of its processes.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Sample;
use crate::cluster::{APISERVER, CHECKPOINTER, Cluster, Container, Role};
use crate::scenarios::sample;
use crate::shell::{self, Run};
use crate::wait;

/// For the last Events and status to go out, and for a new leader to check its copy of the binary.
const CALM: Duration = Duration::from_secs(20);

#[expect(clippy::cast_precision_loss, reason = "a measurement")]
pub(super) fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / 1024.0 / 1024.0
}

/// From starting curl to the workload's state naming a new revision, so an upper bound.
pub(super) fn saving_a_secret(cluster: &Cluster) -> Result<Vec<Sample>> {
    let credential = cluster.scratch().join("admin.pem");
    shell::write(&credential, admin_credential(cluster)?)?;
    let store = cluster.node().stored(APISERVER).context("the apiserver is not in the store")?;
    let url = format!(
        "https://{}:6443/api/v1/namespaces/kube-system/secrets/{APISERVER}",
        cluster.address()
    );
    let sample = |round: u8| {
        sleep(Duration::from_secs(1));
        let old = shell::entries(store.join("revisions"));
        let change = json!({"stringData": {"round": round.to_string()}}).to_string();
        let start = Instant::now();
        cmd!("curl", "--cert", credential, "--data", change, url)
            .words("-fsSk -X PATCH -H Content-Type:application/merge-patch+json")
            .run()?;
        loop {
            let state = shell::read(store.join("state.json"))?;
            let mut revisions = shell::entries(store.join("revisions")).into_iter();
            if revisions.any(|new| !old.contains(&new) && state.contains(&shell::file_name(&new))) {
                return Ok(Sample::new(
                    "A changed Secret is on disk, ms",
                    start.elapsed().as_secs_f64() * 1e3,
                ));
            }
            ensure!(start.elapsed() < Duration::from_mins(2), "the Secret was not saved");
            sleep(Duration::from_millis(1));
        }
    };
    (0..5).map(sample).collect()
}

fn admin_credential(cluster: &Cluster) -> Result<Vec<u8>> {
    let config: Value = serde_json::from_str(&cluster.kubectl("config view --raw -o json")?)?;
    let decode = |field: &str| -> Result<Vec<u8>> {
        Ok(BASE64_STANDARD
            .decode(config["users"][0]["user"][field].as_str().context("no credential")?)?)
    };
    Ok([decode("client-certificate-data")?, decode("client-key-data")?].concat())
}

pub(super) fn at_rest(cluster: &Cluster, case: &str) -> Result<Vec<Sample>> {
    let leader = cluster.node().running(CHECKPOINTER, Role::Parent)?;
    let standby = cluster.node().running(CHECKPOINTER, Role::Checkpoint)?;
    let both =
        |count: fn(&Container) -> Result<f64>| anyhow::Ok(count(&leader)? + count(&standby)?);
    sleep(CALM);
    let (cpu, written) = (both(cpu_nanoseconds)?, both(bytes_written)?);
    sleep(Duration::from_mins(1));
    let resident = |copy| anyhow::Ok(total(copy, "status", "VmRSS:")? / 1024.0);
    Ok(vec![
        Sample::new(format!("Memory {case}, leading copy, MiB"), resident(&leader)?),
        Sample::new(format!("Memory {case}, waiting copy, MiB"), resident(&standby)?),
        Sample::new(
            format!("CPU {case}, both copies, ms a minute"),
            (both(cpu_nanoseconds)? - cpu) / 1e6,
        ),
        Sample::new(
            format!("Disk writes {case}, KiB a minute"),
            (both(bytes_written)? - written) / 1024.0,
        ),
    ])
}

/// Each workload has two Secrets and a ConfigMap of its own, of 2 KiB each.
pub(super) fn at_scale(cluster: &Cluster) -> Result<Vec<Sample>> {
    let mut samples = Vec::new();
    for count in [5, 50] {
        cluster.apply(&(0..count).flat_map(workload).collect::<Vec<_>>())?;
        wait::within(Duration::from_mins(10), "every workload is proven", || {
            let listed = cluster.node().status()?.workloads.len();
            ensure!(listed == count + 1, "status lists {listed}");
            cluster.node().settled()
        })?;
        samples.extend(at_rest(cluster, &format!("with {count} workloads"))?);
    }
    Ok(samples)
}

fn workload(number: usize) -> [Value; 4] {
    let (name, second) = (format!("load-{number}"), format!("load-{number}-second"));
    let value = format!("{number:2048}");
    let mut pod = sample::pod(&name);
    pod["spec"]["volumes"] = json!([{"name": "secret", "projected": {"sources": [
        {"secret": {"name": name}},
        {"secret": {"name": second, "items": [{"key": "value", "path": "second"}]}},
        {"configMap": {"name": name}},
    ]}}]);
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"config": value}});
    [sample::secret(&name, &value), sample::secret(&second, &value), config_map, pod]
}

/// The cgroup also counts threads that have ended, which the process's own fine clocks do not.
fn cpu_nanoseconds(copy: &Container) -> Result<f64> {
    let cgroups = copy.process.join("root/sys/fs/cgroup");
    let v1 = field(&cgroups.join("cpuacct/cpuacct.usage"), "");
    v1.or_else(|_| Ok(field(&cgroups.join("cpu.stat"), "usage_usec")? * 1e3))
}

fn bytes_written(copy: &Container) -> Result<f64> {
    total(copy, "io", "write_bytes:")
}

fn total(copy: &Container, file: &str, label: &str) -> Result<f64> {
    copy.processes().iter().map(|process| field(&process.join(file), label)).sum()
}

/// The number after this label in one of the kernel's files.
fn field(file: &Path, label: &str) -> Result<f64> {
    let text = shell::read(file)?;
    let word = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(word.with_context(|| format!("no {label} in {}", file.display()))?.parse()?)
}
