//! Keeps a set of API objects current, and knows when it does not have them.
//!
//! Every watch follows a list of its own. kube-runtime's watcher resumes a closed watch at once and
//! unseen: in a tight loop if a peer answers 200 and hangs up, and in vain if etcd was restored.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use kube::api::{ApiResource, DynamicObject, ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::backoff::{Backoff, jittered};
use super::link::Link;
use super::request::{Failure, list_in_pages, within};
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
        let (api, mut backoff) = (self.api(client.clone()), Backoff::default());
        loop {
            let began = Instant::now();
            let outcome = self.list_and_watch(&api).await;
            if began.elapsed() >= LASTED {
                backoff = Backoff::default();
            }
            match outcome {
                Ok(End::Due) => continue,
                Ok(End::Closed) => self.link.prompt.notify_one(),
                Err(failure) if failure.code == Some(403) => {
                    let polled = self.get(&api).await;
                    self.publish(polled.unwrap_or(View::Failed(failure)));
                }
                Err(failure) => {
                    self.link.prompt.notify_one();
                    self.publish(View::Failed(failure));
                }
            }
            backoff.sleep().await;
        }
    }

    fn api(&self, client: Client) -> Api<DynamicObject> {
        match &self.query.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.query.resource),
            None => Api::all_with(client, &self.query.resource),
        }
    }

    /// After `Ok`, the old view stands until the next list is complete.
    async fn list_and_watch(&self, api: &Api<DynamicObject>) -> Result<End, Failure> {
        let fields = match &self.query.selection {
            Selection::OnNode(node) => format!("spec.nodeName={node}"),
            Selection::Named(name) => format!("metadata.name={name}"),
            Selection::All => String::new(),
        };
        let (at, mut objects) = (Instant::now(), BTreeMap::new());
        let take = |object| self.insert(&mut objects, object);
        let list = list_in_pages(api, ListParams::default().fields(&fields), LIST_DEADLINE, take);
        let list = timeout(LIST_DEADLINE, list).await;
        let version = list.map_err(|_| Failure::other("the list took too long"))??;
        let version = version.ok_or_else(|| Failure::other("the list has no version"))?;
        self.publish(View::Listed { at, objects });

        tokio::select! {
            closed = self.watch(api, &fields, &version) => closed.map(|()| End::Closed),
            () = sleep(jittered(RELIST_EVERY)) => Ok(End::Due),
            () = self.relist.notified() => Ok(End::Due),
        }
    }

    async fn watch(
        &self,
        api: &Api<DynamicObject>,
        fields: &str,
        version: &str,
    ) -> Result<(), Failure> {
        let params = WatchParams::default().fields(fields);
        let mut events = pin!(api.watch(&params, version).await?);
        while let Some(event) = events.try_next().await? {
            if let View::Listed { objects, .. } = &mut *self.view.borrow_mut() {
                match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                        self.insert(objects, object);
                    }
                    WatchEvent::Deleted(object) => drop(objects.remove(&key(&object))),
                    WatchEvent::Bookmark(_) => continue,
                    WatchEvent::Error(status) if status.code == 410 => break,
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
                }
            }
            self.link.wake.notify_one();
        }
        Ok(())
    }

    /// bootkube's role may get a Secret, but not watch it.
    async fn get(&self, api: &Api<DynamicObject>) -> Option<View<T>> {
        let Selection::Named(name) = &self.query.selection else { return None };
        let (at, mut objects) = (Instant::now(), BTreeMap::new());
        if let Some(object) = within(LIST_DEADLINE, api.get_opt(name)).await.ok()? {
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
