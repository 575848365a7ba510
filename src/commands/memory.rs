//! Whether a second apiserver would fit in this node's memory. Requests do not say: kubeadm's has none.

use anyhow::{Context, Result, ensure};

use crate::model::{Component, RuntimePod};
use crate::observe::cri::{Client, Runtime};

const MEBIBYTE: u64 = 1 << 20;
/// Of an apiserver in an empty cluster, while it starts.
const LEAST: u64 = 512 * MEBIBYTE;

pub(super) async fn check_room_for_apiserver(runtime: &Client) -> Result<()> {
    let pods = Runtime::new(runtime.clone()).pods(|_| false).await.unwrap_or_default();
    let mut in_use = 0;
    for container in pods.iter().flat_map(RuntimePod::running) {
        if Component::named(&container.name) == Some(Component::Apiserver) {
            in_use = runtime.working_set(&container.id).await.unwrap_or_default().max(in_use);
        }
    }
    check_room(&std::fs::read_to_string("/proc/meminfo").context("read /proc/meminfo")?, in_use)
}

/// One that starts needs more than one that runs, since it lists everything at once.
fn check_room(meminfo: &str, in_use: u64) -> Result<()> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    let available = kibibytes.context("/proc/meminfo has no MemAvailable")? / 1024;
    let needed = in_use.saturating_add(in_use / 2).max(LEAST) / MEBIBYTE;
    ensure!(
        available >= needed,
        "a second apiserver needs about {needed} MiB of memory, and {available} MiB is available"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_apiserver_needs_half_as_much_again_as_the_first() {
        let fits = |available: u64, in_use| {
            let meminfo = format!("MemFree: 1 kB\nMemAvailable:  {} kB\n", available * 1024);
            check_room(&meminfo, in_use * MEBIBYTE).is_ok()
        };
        assert!(fits(1500, 1000) && !fits(1499, 1000));
        assert!(fits(512, 0) && !fits(511, 0));
    }
}
