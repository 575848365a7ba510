//! An Event on the parent for each decision. They wait in memory through an outage, and a repeat
//! only raises a count.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::request::{DEADLINE, Retries};
use crate::model::{Decision, printable};
use crate::observe::api::{Failure, untyped, within};
use crate::observe::task::{self, Task};

pub(super) const MOST_EVENTS: usize = 256;
pub(super) const BETWEEN_REPEATS: Duration = Duration::from_mins(1);
const BETWEEN_EVENTS: Duration = Duration::from_millis(50);
/// One that the API will never take must not hold up the rest.
const MOST_REFUSALS: u8 = 5;
const LONGEST_MESSAGE: usize = 1024;

pub(super) struct Events {
    shared: Rc<Shared>,
    _task: Task,
}

struct Shared {
    node: String,
    queue: RefCell<Queue>,
    /// The last one that worked. It outlives the lead: the static copy yields just after an outage.
    client: RefCell<Option<Client>>,
    api_is_away: watch::Sender<bool>,
    news: Notify,
}

impl Events {
    pub(super) fn start(node: &str) -> Self {
        let shared = Rc::new(Shared {
            node: node.to_owned(),
            queue: RefCell::default(),
            client: RefCell::default(),
            api_is_away: watch::Sender::new(true),
            news: Notify::new(),
        });
        Self { _task: task::spawn(shared.clone().run()), shared }
    }

    /// `client` is `None` while the API is away.
    pub(super) fn record(&self, decisions: &[Decision], client: Option<Client>) {
        self.set_away(client.is_none());
        if client.is_some() {
            self.shared.client.replace(client);
        }
        for decision in decisions.iter().filter(|decision| !decision.parent.name.is_empty()) {
            self.shared.queue.borrow_mut().add(decision, Timestamp::now());
            self.shared.news.notify_one();
        }
    }

    /// A copy that does not lead no longer hears of the API, so it just tries.
    pub(super) fn carry_on_alone(&self) {
        self.set_away(self.shared.client.borrow().is_none());
    }

    fn set_away(&self, is_away: bool) {
        self.shared.api_is_away.send_if_modified(|was| std::mem::replace(was, is_away) != is_away);
    }

    /// `None` while the API is away.
    pub(super) fn client(&self) -> Option<Client> {
        self.shared.client.borrow().clone().filter(|_| !*self.shared.api_is_away.borrow())
    }

    pub(super) async fn flush(&self, deadline: Duration) {
        let drained = async {
            while self.shared.queue.borrow().due(Instant::now()).is_some() {
                sleep(BETWEEN_EVENTS).await;
            }
        };
        let _drained = timeout(deadline, drained).await;
    }
}

impl Shared {
    async fn run(self: Rc<Self>) {
        let (mut retries, mut api_is_away) = (Retries::default(), self.api_is_away.subscribe());
        while api_is_away.wait_for(|is_away| !is_away).await.is_ok() {
            let due = self.queue.borrow().due(Instant::now()).cloned();
            let client = self.client.borrow().clone();
            let Some((entry, client)) = due.zip(client) else {
                let _news = timeout(BETWEEN_REPEATS, self.news.notified()).await;
                continue;
            };
            let outcome = self.deliver(&client, &entry).await;
            self.queue.borrow_mut().settle(&entry, outcome.as_ref().err(), Instant::now());
            if let Err(failure) = outcome {
                let pause = retries.pause_after("Events", &failure);
                let _api_changed = timeout(pause, api_is_away.changed()).await;
            } else {
                retries = Retries::default();
                sleep(BETWEEN_EVENTS).await;
            }
        }
    }

    async fn deliver(&self, client: &Client, entry: &Entry) -> Result<(), Failure> {
        let event = entry.event(&self.node);
        let events = untyped::<Event>(client, Some(&entry.decision.workload.namespace));
        if entry.sent.is_some() {
            let repeat =
                json!({"count": entry.count, "lastTimestamp": event.data["lastTimestamp"]});
            let (params, repeat) = (PatchParams::default(), Patch::Strategic(repeat));
            match within(DEADLINE, events.patch(&entry.name, &params, &repeat)).await {
                // The API keeps an Event for an hour.
                Err(Failure { code: Some(404), .. }) => {}
                outcome => return outcome.map(drop),
            }
        }
        match within(DEADLINE, events.create(&PostParams::default(), &event)).await {
            // An earlier try got through after all.
            Ok(_) | Err(Failure { code: Some(409), .. }) => Ok(()),
            Err(failure) => Err(failure),
        }
    }
}

/// The latest distinct decisions, oldest first.
#[derive(Default)]
pub(super) struct Queue(VecDeque<Entry>);

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) decision: Decision,
    name: String,
    first: Timestamp,
    last: Timestamp,
    pub(super) count: u32,
    /// The count that the API has, and when it got it.
    sent: Option<(u32, Instant)>,
    refusals: u8,
}

impl Queue {
    pub(super) fn add(&mut self, decision: &Decision, now: Timestamp) {
        if let Some(entry) = self.0.iter_mut().find(|entry| entry.decision == *decision) {
            (entry.count, entry.last) = (entry.count.saturating_add(1), now);
            return;
        }
        if self.0.len() == MOST_EVENTS {
            let delivered = self.0.iter().position(|entry| entry.sent.is_some());
            self.0.remove(delivered.unwrap_or(0));
        }
        let pod = &decision.parent.name;
        let pod = pod.get(..200).unwrap_or(pod).trim_end_matches(['-', '.']);
        self.0.push_back(Entry {
            decision: decision.clone(),
            // Lists are sorted by name, so the time goes first.
            name: format!("{pod}.{:x}{:04x}", now.as_nanosecond(), fastrand::u16(..)),
            first: now,
            last: now,
            count: 1,
            sent: None,
            refusals: 0,
        });
    }

    pub(super) fn due(&self, now: Instant) -> Option<&Entry> {
        self.0.iter().find(|entry| {
            entry.sent.is_none_or(|(count, at)| count < entry.count && now - at >= BETWEEN_REPEATS)
        })
    }

    /// Takes note of a try at sending `tried`, whose count may have risen since.
    pub(super) fn settle(&mut self, tried: &Entry, failure: Option<&Failure>, now: Instant) {
        let Some(entry) = self.0.iter_mut().find(|entry| entry.name == tried.name) else { return };
        entry.refusals += u8::from(failure.is_some_and(Failure::is_refusal));
        if failure.is_none() || entry.refusals == MOST_REFUSALS {
            (entry.sent, entry.refusals) = (Some((tried.count, now)), 0);
        }
    }
}

impl Entry {
    fn event(&self, node: &str) -> DynamicObject {
        let Decision { workload, parent, kind, why } = &self.decision;
        let why = printable(why);
        let event = DynamicObject::new(&self.name, &ApiResource::erase::<Event>(&()));
        event.within(&workload.namespace).data(json!({
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": workload.namespace,
                "name": parent.name,
                "uid": parent.uid,
            },
            "type": if kind.is_warning() { "Warning" } else { "Normal" },
            // The kubelet has a `Failed` of its own on the same pod.
            "reason": format!("Checkpoint{}", kind.as_str()),
            "message": why[..why.floor_char_boundary(LONGEST_MESSAGE)],
            "count": self.count,
            "firstTimestamp": format!("{:.0}", self.first),
            "lastTimestamp": format!("{:.0}", self.last),
            "source": {"component": "pod-checkpointer", "host": node},
        }))
    }
}
