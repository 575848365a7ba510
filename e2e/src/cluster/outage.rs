//! Samples the API in the background, to tell when it was away.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Cluster, Node, api};
use crate::wait;

const PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct ApiWatch {
    stop: Sender<()>,
    sampler: JoinHandle<Vec<Duration>>,
}

/// Each stretch from a request that failed to the next answer that said ready.
#[derive(Debug)]
pub(crate) struct Outages(pub(crate) Vec<Duration>);

impl Cluster {
    /// Starts asking `/readyz` at the cluster's address.
    pub(crate) fn watch_api(&self) -> ApiWatch {
        ApiWatch::start(vec![self.address()])
    }

    /// Asks each master itself, as the load balancer takes a second to notice one that is starting.
    pub(crate) fn watch_any_apiserver(&self) -> ApiWatch {
        ApiWatch::start(self.nodes().iter().map(Node::address).collect())
    }
}

impl ApiWatch {
    /// The API is away while none of these is ready.
    fn start(addresses: Vec<String>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let sampler = thread::spawn(move || {
            let (mut outages, mut away_since) = (Vec::new(), None);
            loop {
                let asked = Instant::now();
                if addresses.iter().any(|address| api::ready(address).is_ok()) {
                    outages.extend(away_since.take().as_ref().map(Instant::elapsed));
                } else {
                    away_since.get_or_insert(asked);
                }
                if stopped.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout) {
                    outages.extend(away_since.as_ref().map(Instant::elapsed));
                    return outages;
                }
            }
        });
        Self { stop, sampler }
    }

    pub(crate) fn stop(self) -> Result<Outages> {
        drop(self.stop);
        let outages = Outages(self.sampler.join().ok().context("the sampler panicked")?);
        wait::note(format!("the API was away for {:.1?}: {:.1?}", outages.total(), outages.0));
        Ok(outages)
    }
}

impl Outages {
    pub(crate) fn total(&self) -> Duration {
        self.0.iter().sum()
    }
}
