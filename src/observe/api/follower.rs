//! Keeps a set of API objects current, and knows when it does not have them.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client, ResourceExt};
use kube_runtime::watcher::{self, Event};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout, timeout_at};

use super::credentials::{describe, status_code};
use super::link::Link;
use super::{Backoff, jittered};
use crate::observe::task::{self, Task};

const LIST_DEADLINE: Duration = Duration::from_secs(20);
/// A watch can go silent without an error, and only a new list shows it. This comes before the 290 s
/// after which the apiserver would close the watch.
const RELIST_EVERY: Duration = Duration::from_mins(4);
/// A watch that has lasted this long worked, so the next failure is a first one.
const LASTED: Duration = Duration::from_secs(10);

pub(super) struct Query {
    pub(super) resource: ApiResource,
    pub(super) namespace: Option<String>,
    pub(super) selection: Selection,
}

pub(super) enum Selection {
    OnNode(String),
    Named(String),
    All,
}

pub(super) struct Follower<T> {
    shared: Rc<Shared<T>>,
    _task: Task,
}

pub(super) enum View<T> {
    Pending,
    Failed(Failure),
    Listed { at: Instant, objects: BTreeMap<String, Rc<T>> },
}

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) forbidden: bool,
    pub(super) why: String,
}

/// How a watch ended, other than by an error.
enum End {
    /// It is time for a new list.
    Due,
    /// The server closed it, or no longer has its version.
    Closed,
}

struct Shared<T> {
    query: Query,
    /// Keeps what is needed of an object, if anything.
    digest: fn(DynamicObject) -> Option<T>,
    view: RefCell<View<T>>,
    relist: Notify,
    link: Rc<Link>,
}

impl<T: 'static> Follower<T> {
    pub(super) fn start(
        query: Query,
        digest: fn(DynamicObject) -> Option<T>,
        link: &Rc<Link>,
    ) -> Self {
        let view = RefCell::new(View::Pending);
        let shared =
            Rc::new(Shared { query, digest, view, relist: Notify::new(), link: link.clone() });
        Self { _task: task::spawn(shared.clone().run()), shared }
    }

    pub(super) fn view(&self) -> Ref<'_, View<T>> {
        self.shared.view.borrow()
    }

    /// Does nothing while a list is already under way.
    pub(super) fn relist(&self) {
        self.shared.relist.notify_waiters();
    }
}

impl<T> Shared<T> {
    async fn run(self: Rc<Self>) {
        let mut session = self.link.session.subscribe();
        loop {
            let client = session.borrow_and_update().clone();
            tokio::select! {
                _changed = session.changed() => self.publish(View::Pending),
                () = self.follow(client.as_ref()) => {}
            }
        }
    }

    async fn follow(&self, client: Option<&Client>) {
        let Some(client) = client else { return std::future::pending().await };
        let mut backoff = Backoff::default();
        loop {
            let began = Instant::now();
            let outcome = self.list_and_watch(client).await;
            if began.elapsed() >= LASTED {
                backoff = Backoff::default();
            }
            match outcome {
                Ok(End::Due) => continue,
                Ok(End::Closed) => self.link.prompt.notify_one(),
                Err(failure) if failure.forbidden => {
                    let polled = self.get(&self.api(client.clone())).await;
                    self.publish(polled.unwrap_or(View::Failed(failure)));
                }
                Err(failure) => {
                    self.link.prompt.notify_one();
                    self.publish(View::Failed(failure));
                }
            }
            sleep(backoff.next()).await;
        }
    }

    fn api(&self, client: Client) -> Api<DynamicObject> {
        match &self.query.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.query.resource),
            None => Api::all_with(client, &self.query.resource),
        }
    }

    /// After `Ok`, the old view stands until the next list is complete.
    async fn list_and_watch(&self, client: &Client) -> Result<End, Failure> {
        let closed = Arc::new(Notify::new());
        let api = self.api(watching_once(client, closed.clone()));
        let fields = match &self.query.selection {
            Selection::OnNode(node) => format!("spec.nodeName={node}"),
            Selection::Named(name) => format!("metadata.name={name}"),
            Selection::All => String::new(),
        };
        // kube's own relisting is never used: a watcher that has failed once is dropped.
        let mut events = pin!(watcher::watcher(api, watcher::Config::default().fields(&fields)));
        let at = Instant::now();
        let mut objects = BTreeMap::new();
        loop {
            let event = timeout_at((at + LIST_DEADLINE).into(), events.next()).await;
            match event.ok().flatten().ok_or_else(|| Failure::other("the list took too long"))?? {
                Event::InitApply(object) => self.insert(&mut objects, object),
                Event::InitDone => break,
                _ => {}
            }
        }
        self.publish(View::Listed { at, objects });

        let mut due = pin!(sleep(jittered(RELIST_EVERY)));
        let mut asked = pin!(self.relist.notified());
        loop {
            let event = tokio::select! {
                event = events.next() => match event {
                    Some(Err(watcher::Error::WatchError(status))) if status.code == 410 => {
                        return Ok(End::Closed);
                    }
                    event => event.ok_or_else(|| Failure::other("the watch ended"))??,
                },
                () = &mut due => return Ok(End::Due),
                () = &mut asked => return Ok(End::Due),
                () = closed.notified() => return Ok(End::Closed),
            };
            if let View::Listed { objects, .. } = &mut *self.view.borrow_mut() {
                match event {
                    Event::Apply(object) => self.insert(objects, object),
                    Event::Delete(object) => drop(objects.remove(&key(&object))),
                    _ => return Err(Failure::other("the watch lost its place")),
                }
            }
            self.link.wake.notify_one();
        }
    }

    /// bootkube's role may get a Secret, but not watch it.
    async fn get(&self, api: &Api<DynamicObject>) -> Option<View<T>> {
        let Selection::Named(name) = &self.query.selection else { return None };
        let (at, mut objects) = (Instant::now(), BTreeMap::new());
        if let Some(object) = timeout(LIST_DEADLINE, api.get_opt(name)).await.ok()?.ok()? {
            self.insert(&mut objects, object);
        }
        Some(View::Listed { at, objects })
    }

    fn insert(&self, objects: &mut BTreeMap<String, Rc<T>>, object: DynamicObject) {
        let key = key(&object);
        match (self.digest)(object) {
            Some(kept) => drop(objects.insert(key, Rc::new(kept))),
            None => drop(objects.remove(&key)),
        }
    }

    fn publish(&self, view: View<T>) {
        self.view.replace(view);
        self.link.wake.notify_one();
    }
}

fn key(object: &DynamicObject) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

/// When a watch closes, the watcher resumes it at once and unseen: in a tight loop if a peer answers
/// 200 and hangs up, and in vain if etcd was restored. This notifies `closed` instead.
fn watching_once(client: &Client, closed: Arc<Notify>) -> Client {
    let client = client.clone();
    let mut has_watched = false;
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let resumes = is_watch && std::mem::replace(&mut has_watched, true);
        let (client, closed) = (client.clone(), closed.clone());
        async move {
            if resumes {
                closed.notify_one();
                std::future::pending::<()>().await;
            }
            client.send(request).await
        }
    });
    Client::new(service, "default")
}

impl Failure {
    fn other(why: &str) -> Self {
        Self { forbidden: false, why: why.to_owned() }
    }
}

impl From<watcher::Error> for Failure {
    fn from(error: watcher::Error) -> Self {
        let error = match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error,
            watcher::Error::WatchError(status) => kube::Error::Api(status),
            watcher::Error::NoResourceVersion => return Self::other("the list has no version"),
        };
        Self { forbidden: status_code(&error) == Some(403), why: describe(&error) }
    }
}
