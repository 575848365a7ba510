//! What is in etcd, and the controllers that replace pods.

use k8s_openapi::jiff::Timestamp;

use super::clock::{Clock, SECOND, Time};
use super::leader::TRIAL;
use super::runtime::Runtime;
use super::workloads::{App, Behaviour, Key, Options, Template};

/// Longer than a trial, as `pivot` sets it.
const MIN_READY: Time = TRIAL + 10 * SECOND;

#[derive(Clone)]
pub(super) struct Cluster {
    /// By [`App`].
    pub(super) sets: [Set; 4],
    pub(super) pods: Vec<Pod>,
    /// The Node has the label that selects it.
    pub(super) is_master: bool,
    pub(super) node_uid: u32,
    pub(super) has_lost_workloads: bool,
    pub(super) created: Timestamp,
    /// Goes up with every change.
    pub(super) version: u64,
}

/// A DaemonSet and its Secret.
#[derive(Clone)]
pub(super) struct Set {
    pub(super) template: Template,
    pub(super) last_good: Template,
    pub(super) key: Key,
    pub(super) key_changed: (Time, Timestamp),
    /// All data has been written again since this version of the key came.
    pub(super) oldest_key: u32,
    pub(super) annotated: bool,
    pub(super) exists: bool,
    pub(super) held_until: Time,
    next_pod_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pod {
    pub(super) uid: String,
    pub(super) name: String,
    pub(super) template: Template,
    pub(super) annotated: bool,
    pub(super) created: Timestamp,
    pub(super) terminating: bool,
    pub(super) failed: bool,
    pub(super) is_gate_open: bool,
    /// By `kubectl rollout restart`, which makes no new revision.
    pub(super) is_outdated: bool,
    /// Kept only for one that surges.
    ready_since: Option<Time>,
}

impl Set {
    pub(super) fn is_current(&self, pod: &Pod) -> bool {
        (pod.template, pod.annotated) == (self.template, self.annotated) && !pod.is_outdated
    }
}

impl Cluster {
    pub(super) fn new(options: [Options; 4], clock: &Clock) -> Self {
        let sets = App::ALL.map(|app| {
            let options = options[app as usize];
            let template = Template { app, version: 0, behaviour: Behaviour::Good, options };
            Set {
                template,
                last_good: template,
                key: Key::default(),
                key_changed: (0, clock.wall()),
                oldest_key: 0,
                annotated: true,
                exists: true,
                held_until: 0,
                next_pod_at: None,
            }
        });
        Self {
            sets,
            pods: Vec::new(),
            is_master: true,
            node_uid: 0,
            has_lost_workloads: false,
            created: clock.wall(),
            version: 0,
        }
    }

    pub(super) fn set(&self, app: App) -> &Set {
        &self.sets[app as usize]
    }

    pub(super) fn edit(&mut self, app: App) -> &mut Set {
        self.version += 1;
        &mut self.sets[app as usize]
    }

    pub(super) fn pod(&self, app: App) -> Option<&Pod> {
        self.pods.iter().find(|pod| pod.template.app == app && !pod.terminating)
    }

    pub(super) fn delete_pods(&mut self, app: App) {
        self.version += 1;
        self.pods
            .iter_mut()
            .filter(|pod| pod.template.app == app)
            .for_each(|pod| pod.terminating = true);
    }

    /// The checkpointer's own DaemonSet is taken to select every node.
    pub(super) fn is_wanted(&self, app: App) -> bool {
        self.set(app).exists && (self.is_master || app == App::Checkpointer)
    }

    /// The kubelet registers it again at once, without its labels.
    pub(super) fn delete_node(&mut self) {
        (self.is_master, self.node_uid) = (false, self.node_uid + 1);
        self.version += 1;
    }

    pub(super) fn delete_workloads(&mut self) {
        self.has_lost_workloads = true;
        for app in App::ALL {
            self.edit(app).exists = false;
        }
    }

    pub(super) fn restore(&mut self, older: &Self) {
        (self.sets, self.pods) = (older.sets.clone(), older.pods.clone());
        self.is_master = older.is_master;
        self.version += 1;
    }

    /// The kubelet's probes go where any client does.
    fn surge(&mut self, app: App, runtime: &Runtime, clock: &Clock) {
        let (set, is_wanted) = (&self.sets[app as usize], self.is_wanted(app));
        let is_live = |pod: &&mut Pod| pod.template.app == app && !pod.terminating;
        let mut pods: Vec<_> = self.pods.iter_mut().filter(is_live).collect();
        for pod in &mut pods {
            let runs = runtime.running(app).any(|(sandbox, _)| sandbox.pod.uid == pod.uid);
            let is_ready = pod.is_gate_open && runs && runtime.answers(app);
            pod.ready_since = is_ready.then(|| pod.ready_since.unwrap_or(clock.now));
        }
        let new = pods.iter().find(|pod| set.is_current(pod));
        let is_available =
            |pod: &Pod| pod.ready_since.is_some_and(|at| clock.has_reached(at + MIN_READY));
        let (has_new, is_done) = (new.is_some(), new.is_some_and(|pod| is_available(pod)));
        let mut has_old = false;
        for pod in pods {
            let is_spare = !set.is_current(pod)
                && (std::mem::replace(&mut has_old, true)
                    || is_done
                    || (has_new && pod.ready_since.is_none()));
            pod.terminating = is_spare || pod.failed || !is_wanted;
            self.version += u64::from(pod.terminating);
        }
    }

    /// Unless it surges, the old pod goes before the new one is made.
    pub(super) fn run_controllers(&mut self, runtime: &Runtime, clock: &Clock) {
        for app in App::ALL {
            let (set, is_wanted) = (self.set(app), self.is_wanted(app));
            let surges = set.template.options.surges;
            if surges {
                self.surge(app, runtime, clock);
            } else if self.pod(app).is_some_and(|it| !is_wanted || it.failed || !set.is_current(it))
            {
                self.delete_pods(app);
            }
            let is_in_place =
                |pod: &Pod| !surges || (!pod.terminating && self.set(app).is_current(pod));
            let is_vacant =
                !self.pods.iter().any(|pod| pod.template.app == app && is_in_place(pod));
            let set = &mut self.sets[app as usize];
            if !(is_wanted && is_vacant && clock.has_reached(set.held_until)) {
                continue;
            }
            if clock
                .has_reached(*set.next_pod_at.get_or_insert_with(|| clock.after(100..2 * SECOND)))
            {
                set.next_pod_at = None;
                let uid = format!("u{}", clock.serial());
                let hash = if set.template.options.is_deployment { "-hash" } else { "" };
                self.pods.push(Pod {
                    name: format!("{}{hash}-{uid}", app.name()),
                    uid,
                    template: set.template,
                    annotated: set.annotated,
                    created: clock.wall(),
                    terminating: false,
                    failed: false,
                    is_gate_open: false,
                    is_outdated: false,
                    ready_since: None,
                });
                self.version += 1;
            }
        }
    }
}
