//! Keeps one [`Hold`] on each image that a stored revision needs, and on the sandbox's.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::Notify;

use crate::model::{Hold, Images, RuntimePod};
use crate::observe::FaultLog;
use crate::observe::cri::Client;
use crate::observe::task::{self, Task};
use crate::store::Store;

const RETRY_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Holder {
    client: Client,
    wake: Rc<Notify>,
    /// By image ID. One image that cannot be held keeps no other waiting.
    tasks: BTreeMap<String, Task>,
    faults: Rc<RefCell<FaultLog>>,
}

impl Holder {
    pub(super) fn new(client: Client, wake: Rc<Notify>) -> Self {
        Self { client, wake, tasks: BTreeMap::new(), faults: Rc::default() }
    }

    pub(super) fn keep(
        &mut self,
        store: &Store,
        running: &[RuntimePod],
        images: &Images,
        holds: &[Hold],
    ) {
        // A task that has ended since the runtime was asked is not in `holds` yet.
        let busy = self.tasks.len();
        self.tasks.retain(|_, task| !task.is_finished());
        let Some(pod) = static_copy(store, running).filter(|_| self.tasks.len() == busy) else {
            return;
        };
        let names = || store.on_disk().images().chain(images.sandbox.as_deref());
        let wanted: BTreeSet<_> = names().filter_map(|name| images.ids.get(name)).collect();
        let ours = || holds.iter().filter(|hold| hold.pod_uid == pod.uid);

        let unheld = wanted.iter().filter(|id| ours().all(|hold| hold.image_id != ***id));
        // The runtime would make a folder in the place of a missing binary.
        for id in unheld.filter(|_| store.has_binary()) {
            let (client, image, pod) = (self.client.clone(), (*id).clone(), pod.clone());
            let binary = store.layout().binary();
            self.start(id, async move { client.hold(&image, &pod, &binary).await });
        }
        // Unknown is not absent: a damaged revision, or an unanswered question, releases nothing.
        let mut stored = store.on_disk().revisions.values().flat_map(BTreeMap::values);
        let is_all_known = stored.all(|revision| revision.whole)
            && names().all(|name| images.present.contains_key(name));
        for hold in ours().filter(|hold| is_all_known && !wanted.contains(&hold.image_id)) {
            let (client, released) = (self.client.clone(), hold.clone());
            self.start(&hold.image_id, async move { client.release(released).await });
        }
    }

    fn start(&mut self, id: &str, change: impl Future<Output = anyhow::Result<()>> + 'static) {
        let (id, faults, wake) = (id.to_owned(), self.faults.clone(), self.wake.clone());
        self.tasks.entry(id.clone()).or_insert_with(|| {
            task::spawn(async move {
                let changed =
                    change.await.with_context(|| format!("cannot hold or release the image {id}"));
                if faults.borrow_mut().check(&id, changed).is_some() {
                    return wake.notify_one();
                }
                tokio::time::sleep(RETRY_AFTER).await;
            })
        });
    }
}

fn static_copy<'a>(store: &Store, running: &'a [RuntimePod]) -> Option<&'a RuntimePod> {
    let (id, record) = store.records().iter().find(|(_, record)| record.own)?;
    let revision = record.state.active()?;
    running.iter().filter(|pod| pod.runs_checkpoint(id, revision)).max_by_key(|pod| pod.created)
}
