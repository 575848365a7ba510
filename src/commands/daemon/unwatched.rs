//! The first release has no watchdog. If it freezes with the lock, the waiting copy has it stopped.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::config::Config;
use crate::daemon::LockFiles;
use crate::model::{Origin, RuntimePod, WorkloadId};
use crate::observe::cri::{Client, Runtime};
use crate::plan::Identity;
use crate::store::Store;
use crate::store::watchdog::FROZEN_AFTER;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Runs for as long as this copy waits for the lock.
pub(super) async fn stop_if_frozen(config: &Config) -> ! {
    let is_unwatched = || LockFiles::has_watched_leader(&config.lock_file).is_ok_and(|has| !has);
    loop {
        sleep(LOOK_EVERY).await;
        if is_unwatched() && is_silent(config).await && is_unwatched() {
            match stop_other_copies(config).await {
                // Whoever holds the lock now is not a copy, and to stop those again would not help.
                Ok(()) => std::future::pending().await,
                Err(error) => tracing::warn!("cannot stop the frozen copy: {error:#}"),
            }
        }
    }
}

/// A static copy that works yields when it is asked to, and the DaemonSet's answers on its port.
async fn is_silent(config: &Config) -> bool {
    let sign_of_life = async {
        match config.settings.identity {
            Identity::StaticCopy(_) => drop(ask_for_health(config.listen).await),
            Identity::Pod { .. } | Identity::Process => std::future::pending().await,
        }
    };
    timeout(FROZEN_AFTER, sign_of_life).await.is_err()
}

/// The kernel accepts a connection for a frozen process too, so only an answer counts.
async fn ask_for_health(mut address: SocketAddr) -> std::io::Result<u8> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(b"HEAD /healthz HTTP/1.0\r\n\r\n").await?;
    stream.read_u8().await
}

async fn stop_other_copies(config: &Config) -> Result<()> {
    let store = Store::open(config.layout.clone())?;
    let Some((own, _)) = store.records().iter().find(|(_, record)| record.own) else {
        return Ok(());
    };
    let client = Client::new(config.runtime.clone());
    let pods = Runtime::new(client.clone()).pods(|_| false).await?;
    for pod in pods.iter().filter(|pod| is_other_copy(pod, own, &config.settings.identity)) {
        for container in pod.running() {
            tracing::warn!("stopping pod {}, which seems frozen and may hold the lock", pod.name);
            client.stop(&container.id, Duration::ZERO).await?;
        }
    }
    Ok(())
}

fn is_other_copy(pod: &RuntimePod, own: &WorkloadId, me: &Identity) -> bool {
    match (&pod.origin, me) {
        (Origin::Checkpoint { workload, .. }, Identity::Pod { .. } | Identity::Process) => {
            workload == own
        }
        (Origin::Api { .. }, Identity::Pod { .. } | Identity::StaticCopy(_)) => {
            pod.seems_parent_of(own) && !me.is_pod(&pod.namespace, &pod.name)
        }
        _ => false,
    }
}
