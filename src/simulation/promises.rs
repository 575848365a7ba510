//! The design's promises, checked against what is true in the model rather than what the plan saw.

use std::path::Path;

use super::clock::{SECOND, Time};
use super::kubelet::MANIFESTS;
use super::leader::{GRACE, Leader, layout};
use super::workloads::App;
use super::world::World;
use crate::model::{Access, Action, Origin, ParentPhase, RevisionRecord, State, WorkloadId};
use crate::plan::Plan;
use crate::store::{Disk, MemoryDisk, Store};

const OTHER_PEOPLES_FILES: [&str; 2] = [".editor.swp", "etcd.yaml"];
/// Enough for a draining copy to go, and for the slowest pass after it.
const LONGEST_OVERLAP: Time = 70 * SECOND;

#[derive(Clone, Default)]
pub(super) struct Witness {
    pub(super) api_away_for: Time,
    last_step: Time,
    api_is_away: bool,
    /// As far as a leader could know.
    api_last_away: Time,
    /// These are by [`App`].
    pub(super) manifest_changes: [u32; 4],
    manifests: [Vec<Origin>; 4],
    checkpoint_last_ran: [Time; 4],
    overlap_since: [Option<Time>; 4],
    /// The UID of the last Node that has had its labels, and its pod or a call for one.
    last_node: [u32; 4],
}

impl Witness {
    pub(super) fn new(disk: &MemoryDisk) -> Self {
        let disk: &dyn Disk = disk;
        for name in OTHER_PEOPLES_FILES {
            disk.put(&Path::new(MANIFESTS).join(name), b"kind: Pod", Access::mode(0o600)).unwrap();
        }
        Self::default()
    }

    pub(super) fn before_acting(
        &mut self,
        world: &World,
        leader: &Leader,
        had_way_back: [bool; 4],
        plan: &Plan,
    ) {
        if !world.api_answers() {
            self.api_last_away = world.node.clock.now;
        }
        for (id, action) in &plan.actions {
            match action {
                Action::Erase => {
                    self.check_erasure(world, id);
                    let set = world.node.cluster.set(App::of(id));
                    let node = self.last_node[App::of(id) as usize];
                    assert!(
                        node == world.node.cluster.node_uid
                            || !set.annotated
                            || leader.real.records[id].revisions.is_empty(),
                        "promise 12: {id} is erased for having gone with its Node"
                    );
                }
                Action::Uninstall => {
                    assert_eq!(leader.real.records.len(), 1, "promise 4: an early uninstall");
                }
                Action::Stop { container, .. } => check_stop(world, leader, plan, id, container),
                Action::ForgetExits { pod, .. } => assert!(
                    leader.real.records[id].parents.contains_key(pod),
                    "promise 7: the exits of a pod that is no parent are removed"
                ),
                Action::Activate(_) | Action::Withdraw(_) => {}
            }
        }
        for (id, record) in &leader.real.records {
            assert!(record.revisions.len() <= 5, "{id} keeps too many revisions");
            let app = App::of(id);
            let has_lost = had_way_back[app as usize] && !leader.has_proven(app);
            assert!(!has_lost, "promise 4: {id} has lost its way back");
            let stored = leader.real.store.records().get(id);
            let proven = record.revisions.iter().filter(|entry| entry.is_good());
            let is_new = |entry: &&RevisionRecord| !stored.is_some_and(|r| r.is_good(&entry.id));
            // A standby is proven by its serving, and checked when it gets the Lease.
            let is_standby = |entry: &RevisionRecord| {
                entry.needs_replacement_check && world.node.peer_has_lease()
            };
            for entry in proven.filter(is_new).filter(|it| !world.cut_is_armed && !is_standby(it)) {
                assert!(
                    leader.is_truly_good(id, &entry.id),
                    "promise 4: a bad revision of {id} is proven"
                );
            }
        }
    }

    fn check_erasure(&self, world: &World, id: &WorkloadId) {
        let (app, now, cluster) = (App::of(id), world.node.clock.now, &world.node.cluster);
        let set = cluster.set(app);
        let is_uninstalling = !cluster.set(App::Checkpointer).exists;
        let is_absent = cluster.pod(app).is_none_or(|pod| !pod.annotated);
        let works_elsewhere = !cluster.is_master && world.node.has_peer;
        let was_an_act = || !set.annotated || works_elsewhere || is_unpivoted(world, id);
        let may_go = if app == App::Agent {
            is_absent || is_uninstalling
        } else {
            is_absent && was_an_act()
        };
        assert!(may_go, "promise 2: {id} is erased, and is not gone for good");
        // A container can start and end between two polls.
        let last_ran = self.checkpoint_last_ran[app as usize].saturating_sub(SECOND / 2);
        let since = self.api_last_away.max(last_ran);
        assert!(
            now >= since + GRACE,
            "promise 4: {id} is erased before the API has done without it"
        );
    }

    pub(super) fn after_step(&mut self, world: &World) {
        let now = world.node.clock.now;
        self.api_away_for += if self.api_is_away { now - self.last_step } else { 0 };
        (self.last_step, self.api_is_away) = (now, !world.api_answers());

        for app in App::ALL {
            self.watch_manifests(world, app);
            let cluster = &world.node.cluster;
            if cluster.is_wanted(app) || (cluster.is_master && cluster.pod(app).is_some()) {
                self.last_node[app as usize] = cluster.node_uid;
            }
        }
        for app in [App::Apiserver, App::Scheduler, App::Agent] {
            self.watch_overlap(world, app);
        }
    }

    fn watch_manifests(&mut self, world: &World, app: App) {
        let origins = world.static_pods(app).map(|pod| &pod.spec.origin);
        if origins.clone().eq(&self.manifests[app as usize]) {
            return;
        }
        self.manifests[app as usize] = origins.cloned().collect();
        self.manifest_changes[app as usize] += 1;
        let leaks = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains("secret_version");
        assert!(
            !world.static_pods(app).any(|pod| leaks(&pod.bytes)),
            "promise 6: a Secret is in a manifest"
        );
        let is_there = |name: &&str| !world.disk.tree(&Path::new(MANIFESTS).join(name)).is_empty();
        assert!(OTHER_PEOPLES_FILES.iter().all(is_there), "promise 7: someone else's file is gone");
    }

    fn watch_overlap(&mut self, world: &World, app: App) {
        let now = world.node.clock.now;
        let checkpoint_runs =
            world.node.runtime.running(app).any(|(sandbox, _)| sandbox.is_checkpoint());
        if checkpoint_runs {
            self.checkpoint_last_ran[app as usize] = now;
        }
        let is_live = |uid: &String| {
            world.node.cluster.pods.iter().any(|it| it.uid == *uid && !it.terminating)
        };
        let mut copies = world.node.runtime.running(app);
        let parent_serves = copies.any(|(it, process)| process.serves && is_live(&it.pod.uid));
        // A failed parent off the host's network is left alone until its retry, and so is a pin.
        let state = world.record(app).map(|record| &record.state);
        let is_ordered =
            matches!(state, None | Some(State::FellBack { .. } | State::Pinned { .. }));
        let can_act = world.node.outages.disk.is_none()
            && now >= world.node.outages.runtime.max(world.node.outages.watch);
        // Only the API can say whose successor a pod without the annotation is, or that a deleted
        // pod is back.
        let was_deleted = |uid| {
            let known = world.record(app).and_then(|record| record.parents.get(uid));
            known.is_some_and(|parent| parent.phase != ParentPhase::Live)
        };
        let can_know = now >= world.node.outages.list
            || world.node.cluster.pod(app).is_none_or(|p| p.annotated && !was_deleted(&p.uid));
        // Of two that started together, neither is known to serve until one has exited.
        let mut copies = world.node.runtime.running(app);
        let will_exit = copies.any(|(_, process)| process.lacks_loopback && process.accepts);
        // Clients do not move while a third listener's end could send them astray.
        let must_wait = will_exit || world.node.runtime.ports[app as usize].listeners.len() > 2;
        let overlaps =
            checkpoint_runs && parent_serves && can_act && can_know && !is_ordered && !must_wait;
        let since = &mut self.overlap_since[app as usize];
        *since = overlaps.then(|| since.unwrap_or(now));
        let lasted = since.map_or(0, |since| now - since);
        assert!(
            lasted < LONGEST_OVERLAP,
            "promise 5: {app:?}'s checkpoint stays beside a healthy parent"
        );
    }
}

fn is_unpivoted(world: &World, id: &WorkloadId) -> bool {
    let store = Store::open_on(world.disk.clone(), layout());
    store.is_ok_and(|store| store.on_disk().orders.unpivoted.contains(id))
}

fn check_stop(world: &World, leader: &Leader, plan: &Plan, id: &WorkloadId, container: &str) {
    let mut sandboxes = world.node.runtime.sandboxes.iter();
    let sandbox = sandboxes.find(|s| s.pod.containers.iter().any(|c| c.id == container)).unwrap();
    let record = &leader.real.records[id];
    let parent = record.parents.get(&sandbox.pod.uid);
    let started_with = parent.and_then(|it| it.run.as_ref()?.started_with.as_ref());
    let revision = started_with.or(parent.and_then(|it| it.revision.as_ref()));
    let is_blamed =
        revision.and_then(|it| record.revision(it)).is_some_and(RevisionRecord::replaces_no_pod);
    let (state, is_idle_newcomer) = (&record.state, is_blamed && record.parents.len() > 1);
    let newest = record.parents.iter().max_by_key(|(_, parent)| parent.created);
    let is_unsteered_newcomer = world.node.refuses_steering
        && record.parents.len() > 1
        && newest.is_some_and(|(uid, _)| *uid == sandbox.pod.uid);
    // A leader cannot tell which came first, if one accepted just as it lost the address.
    let may_lack_loopback = sandbox
        .process
        .as_ref()
        .is_some_and(|it| it.has_lost_address && it.accepts && !it.is_ready);
    // Its index is needed for the copy that takes the clients.
    let app = sandbox.template.app;
    let is_in_between = world.node.runtime.ports[app as usize].listeners.len() > 2
        && sandbox.process.as_ref().is_some_and(|it| it.has_port && !it.serves);
    // One of the two would miss its call to itself, and neither serves yet.
    let copies = || world.node.runtime.running(app);
    let starts_with_checkpoint = app == App::Apiserver
        && copies().any(|(it, _)| it.is_checkpoint() && it.template.options.shares_port)
        && copies().all(|(_, process)| !(process.has_port && process.has_served));
    let is_allowed = match (&sandbox.pod.origin, state) {
        (Origin::Api { .. }, _) if starts_with_checkpoint => true,
        _ if may_lack_loopback || is_in_between => true,
        (Origin::Api { .. }, _) if is_idle_newcomer || is_unsteered_newcomer => true,
        (Origin::Checkpoint { revision, .. }, _) => state.active() != Some(revision),
        (_, State::FellBack { parent, .. }) => *parent == sandbox.pod.uid,
        (_, state) => matches!(state, State::Pinned { .. }),
    };
    let (name, why) = (&sandbox.pod.name, plan.decisions.last().map(|it| &it.why));
    assert!(is_allowed, "promise 5: {name} is stopped in the state {state:?}: {why:?}");
}
