//! The clients that make up a load. Each counts what it could not do.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, Client, Config};
use serde_json::json;
use tokio::sync::watch::Receiver;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::tally::Tally;

pub(super) const OBJECT: &str = "load";
/// A request that takes longer has failed.
const DEADLINE: Duration = Duration::from_secs(10);
/// Before a watch is opened again, and between looks at whether it has caught up.
const WATCH_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Clients {
    pub(super) name: &'static str,
    pub(super) config: Config,
    /// Between the requests of a client that keeps its connection.
    pub(super) period: Duration,
    /// Closes when they should stop.
    pub(super) running: Receiver<()>,
    pub(super) tally: RefCell<Tally>,
}

impl Clients {
    fn connect(&self) -> Result<Api<ConfigMap>> {
        Ok(Api::default_namespaced(Client::try_from(self.config.clone())?))
    }

    fn is_running(&self) -> bool {
        self.running.has_changed().is_ok()
    }

    /// A slow request holds up none of the later ones.
    pub(super) async fn read_on_new_connections(&self, period: Duration) -> Result<()> {
        let (mut ticks, mut pending) = (interval(period), FuturesUnordered::new());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.is_running() {
            tokio::select! {
                Some(_) = pending.next() => {}
                _ = ticks.tick() => {
                    let api = self.connect()?;
                    pending.push(async move { self.count(false, || api.get(OBJECT)).await });
                }
            }
        }
        pending.count().await;
        Ok(())
    }

    pub(super) async fn read_on_one_connection(&self) -> Result<()> {
        let api = self.connect()?;
        while self.is_running() {
            self.count(true, || api.get(OBJECT)).await;
            sleep(self.period).await;
        }
        Ok(())
    }

    /// Every write that succeeds must come as an event.
    pub(super) async fn write_and_watch(&self) -> Result<()> {
        let (api, seen) = (self.connect()?, RefCell::new(BTreeSet::new()));
        let version = api.list(&ListParams::default()).await?.metadata.resource_version;
        let params = PatchParams::default();
        let (number, mut written) = (Cell::new(fastrand::u32(..1 << 30)), BTreeSet::new());
        let write = async {
            while self.is_running() {
                number.update(|number| number + 1);
                let patch = Patch::Merge(json!({"data": {"number": number.get().to_string()}}));
                let object = self.count(true, || api.patch(OBJECT, &params, &patch)).await;
                written.extend(object.and_then(|object| object.metadata.resource_version));
                sleep(self.period).await;
            }
            let start = Instant::now();
            while !written.is_subset(&seen.borrow()) && start.elapsed() < DEADLINE {
                sleep(WATCH_PAUSE).await;
            }
        };
        tokio::select! {
            () = write => {}
            ended = self.watch(version.context("it has no version")?, &seen) => ended?,
        }
        self.tally.borrow_mut().missed_events = written.difference(&seen.borrow()).count();
        Ok(())
    }

    async fn watch(&self, mut version: String, seen: &RefCell<BTreeSet<String>>) -> Result<()> {
        let params = WatchParams::default().fields(&format!("metadata.name={OBJECT}"));
        loop {
            if let Ok(events) = self.connect()?.watch(&params, &version.clone()).await {
                let mut events = Box::pin(events);
                while let Ok(Some(event)) = events.try_next().await {
                    match event {
                        WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                            version = object.metadata.resource_version.unwrap_or_default();
                            seen.borrow_mut().insert(version.clone());
                        }
                        // Too old a version: go on from the present, and miss what lies between.
                        WatchEvent::Error(status) if status.code == 410 => version = "0".into(),
                        _ => {}
                    }
                }
            }
            sleep(WATCH_PAUSE).await;
        }
    }

    /// As client-go does, it is sent once more if the server asks for that, or closes a connection
    /// that was `reused` just as the request went out.
    async fn count<T, F>(&self, reused: bool, send: impl Fn() -> F) -> Option<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let start = Instant::now();
        let attempts = async {
            let pause = match send().await {
                Err(kube::Error::Api(status)) if matches!(status.code, 429 | 503) => {
                    let asked = status.details.as_ref().map(|it| it.retry_after_seconds);
                    match asked.filter(|seconds| *seconds > 0) {
                        Some(seconds) => Duration::from_secs(seconds.into()),
                        None if status.message.contains("shutting down") => Duration::from_secs(1),
                        None => bail!("{status}"),
                    }
                }
                Err(error) if reused && format!("{error:?}").contains("SendRequest") => {
                    Duration::ZERO
                }
                outcome => return Ok(outcome?),
            };
            self.tally.borrow_mut().sent_again += 1;
            sleep(pause).await;
            Ok(send().await?)
        };
        let outcome = timeout(DEADLINE, attempts).await.context("no answer").flatten();
        self.tally.borrow_mut().count(self.name, start, outcome)
    }
}
