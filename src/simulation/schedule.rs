//! Faults, and seeded schedules of them.

use fastrand::Rng;

use super::clock::{MINUTE, SECOND, Time};
use super::leader::Leader;
use super::workloads::{App, Behaviour, Key, Options, Template};
use super::world::World;
use crate::model::DecisionKind;
use crate::store;

/// The wait for a retry, and then the kubelet's longest back-off.
const LONGER_THAN_A_RETRY: Time = 11 * MINUTE;

/// Seeds that are this far apart begin with the same settled master, which is made only once.
pub(super) const STARTS: u64 = 10_000;
/// A reboot for every verdict is most of a schedule's cost. The first from each start pays it, and
/// the others check one verdict in this many.
const VERDICTS_TO_A_CHECK: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Rollout(App, Behaviour),
    /// Back to the last good template, with a key that works.
    Undo(App),
    RotateKey(App),
    RuinKey(App),
    /// The apiserver has reloaded its key, and all data is written again. No older key is of use.
    RetireOldKeys,
    DeletePod(App),
    /// The API forgets the pod while it still runs.
    ForceDeletePod(App),
    HoldBackReplacement(App, Time),
    DeleteWorkload(App),
    Annotate(App, bool),
    /// The Node loses or gains the label that selects it.
    Label(bool),
    DeleteNode,
    /// The kubelet starts again under another name, so its pods are another Node's.
    RenameNode,
    /// A taint or a drain evicts every pod, and keeps the replacements away for this long.
    Evict(Time),
    DeleteAllWorkloads,
    /// The node boots on an empty etcd.
    LoseEtcd,
    /// The node boots on etcd as it was before the first fault.
    RestoreOlderEtcd,
    /// The labels are put back, and workloads that were lost all at once are applied again.
    MendCluster,
    KillContainers(App),
    /// Someone removes the images of all its versions, which no registry has until the faults stop.
    LoseImages(App),
    PowerCut,
    /// After this many more operations on the disk.
    PowerCutMidWrite(u64),
    /// A graceful one, which leaves the parents Failed.
    Shutdown,
    KubeletRestart(Time),
    EtcdOutage(Time),
    /// The node boots this long before its etcd has a quorum.
    BootBeforeEtcd(Time),
    RuntimeOutage(Time),
    ListRefused(Time),
    SilentWatch(Time),
    LockHandover,
    /// To or from another master, if there is one.
    MoveLease,
    ReadOnlyDisk(Time),
    /// The wall clock is set, by seconds.
    ClockJump(i64),
}

#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub(super) seed: u64,
    pub(super) has_peer: bool,
    pub(super) options: [Options; 4],
    /// Each with the time that passes after it.
    pub(super) faults: Vec<(Fault, Time)>,
}

impl Schedule {
    pub(super) fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed % STARTS);
        let options = App::ALL.map(|app| {
            let mut sometimes = |applies: bool| rng.u8(0..5) == 0 && applies;
            let is_component = app == App::Apiserver || app == App::Scheduler;
            let surges = sometimes(is_component) || sometimes(is_component);
            Options {
                shares_port: sometimes(is_component) || surges,
                surges,
                binds_at_once: sometimes(app == App::Agent || app == App::Scheduler),
                pulls_always: sometimes(true),
                has_init: sometimes(app != App::Checkpointer),
                has_companion: false,
                is_deployment: sometimes(app == App::Agent),
                on_pod_network: sometimes(app == App::Agent),
                is_slow: sometimes(app == App::Apiserver || app == App::Agent),
                hides_etcd: sometimes(app == App::Apiserver),
            }
        });
        let (has_peer, rng) = (rng.u8(0..4) == 0, &mut Rng::with_seed(!seed));
        let faults = (0..rng.usize(1..=7)).map(|_| (Fault::random(rng), some_time(rng))).collect();
        Self { seed, has_peer, options, faults }
    }

    pub(super) fn start(&self) -> World {
        World::settled(self.seed % STARTS, self.options, self.has_peer)
    }

    /// Panics if a promise is broken.
    pub(super) fn run(&self, start: &World) {
        let mut world = start.copy_at_rest(self.seed);
        world.checks_one_verdict_in =
            Some(if self.seed < STARTS { 1 } else { VERDICTS_TO_A_CHECK });
        for (fault, then) in &self.faults {
            world.inject(*fault);
            world.run_for(*then);
        }
        world.stop_faults();
        world.run_until(20 * MINUTE, "promise 1: the API's return", World::api_answers);

        // Whatever is still broken, the node must come to a state that it keeps. One workload's
        // retry can set off another's, and each of their tries waits out the longest back-off.
        world.run_for(10 * MINUTE);
        let comes_to_rest = (0..5).any(|_| {
            let changes = world.witness.manifest_changes;
            world.run_for(LONGER_THAN_A_RETRY);
            let rests = |app| world.witness.manifest_changes[app as usize] == changes[app as usize];
            App::ALL.into_iter().all(|app| rests(app) || world.goes_round_bad_revisions(app))
        });
        assert!(comes_to_rest, "the manifests flap");
        world.run_until(10 * SECOND, "promise 1: an API that stays", World::api_answers);

        world.inject(Fault::MendCluster);
        for app in App::ALL {
            world.inject(Fault::Undo(app));
        }
        world.run_for(SECOND);
        world.roll_back_if_not_checked();
        world.wait_until_parents_serve();
        let has_started_afresh = world.decisions.iter().any(|(_, it)| {
            let is_own = App::of(&it.workload) == App::Checkpointer;
            it.kind == DecisionKind::Erased || (is_own && it.kind == DecisionKind::Retiring)
        });
        if has_started_afresh || self.faults.iter().any(|it| matches!(it.0, Fault::ClockJump(..0)))
        {
            world.delete_pods_that_prove_nothing();
        }
        // One pass may leave a revision for the next to prune.
        world.nudge();
        assert_eq!(world.unsafe_reasons(), [""; 0], "it is not safe at rest");
        let (writes, decisions) = (world.disk.writes(), world.decisions.len());
        world.run_for(10 * MINUTE);
        let after = (world.disk.writes(), world.decisions.len());
        assert_eq!(after, (writes, decisions), "promise 8: it is not silent at rest");
    }
}

/// From the middle of a handover to beyond every timer.
fn some_time(rng: &mut Rng) -> Time {
    let longest = [SECOND, 5 * SECOND, 20 * SECOND, MINUTE, 3 * MINUTE][rng.usize(0..5)];
    rng.u64(0..longest)
}

impl Fault {
    fn random(rng: &mut Rng) -> Self {
        use App::*;
        use Behaviour::*;
        let app =
            [Apiserver, Apiserver, Apiserver, Scheduler, Agent, Checkpointer][rng.usize(0..6)];
        let behaviour = match [Good, Good, Exits, Hangs, NoImage, Rejects][rng.usize(0..6)] {
            Rejects if app == Scheduler => Idles,
            Rejects if app != Apiserver => Good,
            // With no probe, nothing could tell it from one that works.
            Hangs if app == Scheduler || app == Checkpointer => Exits,
            other => other,
        };
        match rng.u8(0..41) {
            0..=4 => Self::Rollout(app, behaviour),
            5 => Self::Undo(app),
            6 => Self::RotateKey(app),
            7 => Self::RuinKey(app),
            8 | 9 => Self::DeletePod(app),
            10 => Self::ForceDeletePod(app),
            11 => Self::HoldBackReplacement(app, some_time(rng)),
            12 => [Self::DeleteWorkload(Agent), Self::Annotate(Agent, rng.bool())][rng.usize(0..2)],
            13 => Self::KillContainers(app),
            14..=16 => Self::PowerCut,
            17 => Self::PowerCutMidWrite(rng.u64(0..200)),
            18 => Self::Shutdown,
            19 => Self::KubeletRestart(some_time(rng)),
            20 => Self::EtcdOutage(some_time(rng)),
            21 => Self::RuntimeOutage(some_time(rng)),
            22 => Self::ListRefused(some_time(rng)),
            23 => Self::SilentWatch(some_time(rng)),
            24 => Self::LockHandover,
            25 => Self::ReadOnlyDisk(some_time(rng)),
            26 | 27 => Self::Label(rng.u8(0..3) == 0),
            28 => [Self::DeleteNode, Self::LoseEtcd][rng.usize(0..2)],
            29 => Self::RenameNode,
            30 => Self::Evict(some_time(rng)),
            31 => Self::DeleteAllWorkloads,
            32 => Self::RestoreOlderEtcd,
            33 => Self::BootBeforeEtcd(some_time(rng)),
            34 => Self::RotateKey(Apiserver),
            35 | 36 => Self::RetireOldKeys,
            37 => Self::LoseImages(app),
            38 => Self::MoveLease,
            39 => Self::Rollout(Scheduler, Idles),
            _ => Self::ClockJump(rng.i64(-3600..3600)),
        }
    }

    fn needs_api(self) -> bool {
        matches!(
            self,
            Self::Rollout(..)
                | Self::Undo(_)
                | Self::RotateKey(_)
                | Self::RuinKey(_)
                | Self::RetireOldKeys
                | Self::DeletePod(_)
                | Self::ForceDeletePod(_)
                | Self::DeleteWorkload(_)
                | Self::Annotate(..)
                | Self::Label(_)
                | Self::DeleteNode
                | Self::Evict(_)
                | Self::DeleteAllWorkloads
                | Self::MendCluster
        )
    }
}

impl World {
    #[expect(clippy::too_many_lines, reason = "one short arm for each fault")]
    pub(super) fn inject(&mut self, fault: Fault) {
        if fault.needs_api() && !self.api_answers() {
            return;
        }
        let now = self.node.clock.now;
        match fault {
            Fault::Rollout(app, behaviour) => {
                let set = self.node.cluster.edit(app);
                let version = set.template.version.max(set.last_good.version) + 1;
                set.template = Template { version, behaviour, ..set.template };
                if behaviour == Behaviour::Good {
                    set.last_good = set.template;
                }
            }
            Fault::Undo(app) => {
                let set = self.node.cluster.edit(app);
                set.template = set.last_good;
                if set.key.ruined {
                    self.set_key(app, false);
                }
            }
            Fault::RotateKey(app) => self.set_key(app, false),
            Fault::RuinKey(app) => self.set_key(app, true),
            Fault::RetireOldKeys => self.retire_old_keys(),
            Fault::BootBeforeEtcd(time) => {
                self.cut_power(SECOND);
                self.inject(Fault::EtcdOutage(time));
            }
            Fault::DeletePod(app) => self.node.cluster.delete_pods(app),
            Fault::ForceDeletePod(app) => {
                self.node.cluster.edit(app);
                self.node.cluster.pods.retain(|pod| pod.template.app != app);
            }
            Fault::HoldBackReplacement(app, time) => {
                self.node.cluster.edit(app).held_until = now + time;
            }
            Fault::DeleteWorkload(app) => self.node.cluster.edit(app).exists = false,
            Fault::Annotate(app, annotated) => self.node.cluster.edit(app).annotated = annotated,
            Fault::Label(is_master) => {
                self.node.cluster.is_master = is_master;
                self.node.cluster.version += 1;
            }
            Fault::DeleteNode => self.node.cluster.delete_node(),
            Fault::RenameNode => {
                self.node.cluster.delete_node();
                self.node.cluster.pods.clear();
                self.inject(Fault::KubeletRestart(SECOND));
            }
            Fault::Evict(time) => {
                for app in App::ALL {
                    self.inject(Fault::HoldBackReplacement(app, time));
                    self.node.cluster.delete_pods(app);
                }
            }
            Fault::DeleteAllWorkloads => self.node.cluster.delete_workloads(),
            Fault::RestoreOlderEtcd => {
                self.cut_power(SECOND);
                self.node.cluster.restore(&self.first_cluster);
            }
            Fault::LoseEtcd => {
                self.cut_power(SECOND);
                self.node.cluster.delete_node();
                self.node.cluster.pods.clear();
                self.node.cluster.created = self.node.clock.wall();
                self.node.cluster.delete_workloads();
            }
            Fault::MendCluster => {
                let was_lost =
                    self.node.cluster.node_uid > 0 || self.node.cluster.has_lost_workloads;
                self.node.cluster.sets.iter_mut().for_each(|set| set.exists |= was_lost);
                self.inject(Fault::Label(true));
                // A demoted master may have uninstalled, and its next pod starts afresh.
                self.node.outages.leader = self.node.outages.leader.min(now + SECOND);
            }
            Fault::KillContainers(app) => {
                let sandboxes =
                    self.node.runtime.sandboxes.iter_mut().filter(|s| s.template.app == app);
                sandboxes.for_each(|sandbox| sandbox.exit(137, &self.node.clock));
                self.node.runtime.version += 1;
            }
            Fault::LoseImages(app) => {
                let template =
                    Template { behaviour: Behaviour::Good, ..self.node.cluster.set(app).template };
                let versions =
                    (0..=template.version).map(|version| Template { version, ..template });
                self.node.lost_images.extend(versions.map(Template::image));
                self.node.runtime.version += 1;
            }
            Fault::PowerCut => self.cut_power(SECOND),
            Fault::PowerCutMidWrite(operations) if self.node.outages.disk.is_none() => {
                self.disk.fail_from(operations, store::Fault::Cut);
                self.cut_is_armed = true;
            }
            Fault::Shutdown => {
                let api_answers = self.api_answers();
                self.node.cluster.pods.iter_mut().for_each(|pod| pod.failed |= api_answers);
                self.node.cluster.version += 1;
                self.cut_power(SECOND);
            }
            Fault::KubeletRestart(time) => {
                (self.node.kubelet, self.node.outages.kubelet) = (None, now + time);
            }
            Fault::EtcdOutage(time) => self.node.outages.etcd = now + time,
            Fault::RuntimeOutage(time) => self.node.outages.runtime = now + time,
            Fault::ListRefused(time) => self.node.outages.list = now + time,
            Fault::SilentWatch(time) => self.node.outages.watch = now + time,
            Fault::LockHandover => (self.leader, self.node.outages.leader) = (None, now + SECOND),
            Fault::MoveLease => {
                self.node.peer_keeps_lease ^= true;
                self.node.cluster.version += 1;
            }
            Fault::ReadOnlyDisk(time) if !self.cut_is_armed => {
                self.disk.fail_from(0, store::Fault::ReadOnly);
                self.node.outages.disk = Some(now + time);
            }
            Fault::ClockJump(seconds) => self.node.clock.skew += seconds * 1000,
            Fault::PowerCutMidWrite(_) | Fault::ReadOnlyDisk(_) => {}
        }
        self.node.runtime.follow_ports();
        self.node.clock.has_reached(now + 1);
    }

    fn set_key(&mut self, app: App, ruined: bool) {
        let changed = (self.node.clock.now, self.node.clock.wall());
        let set = self.node.cluster.edit(app);
        (set.key, set.key_changed) =
            (Key { secret_version: set.key.secret_version + 1, ruined }, changed);
    }

    /// As an operator would: once the parent serves with the new key, and that is saved.
    fn retire_old_keys(&mut self) {
        let set = self.node.cluster.set(App::Apiserver);
        let is_mounted = self.node.clock.now > set.key_changed.0 + MINUTE && !set.key.ruined;
        let is_saved = self.leader.as_ref().and_then(Leader::newest_apiserver_key) == Some(set.key);
        if is_mounted && is_saved && self.is_at_rest() {
            let set = self.node.cluster.edit(App::Apiserver);
            set.oldest_key = set.key.secret_version;
        }
    }

    /// With no revision that works, the design has a workload try each in turn, for ever.
    fn goes_round_bad_revisions(&self, app: App) -> bool {
        let Some((leader, record)) = self.leader.as_ref().zip(self.record(app)) else {
            return false;
        };
        let id = self.node.cluster.set(app).template.workload();
        record.revisions.len() > 1
            && !record.revisions.iter().any(|r| leader.is_truly_good(&id, &r.id))
    }

    /// Outages run their course.
    fn stop_faults(&mut self) {
        self.node.lost_images.clear();
        self.node.runtime.version += 1;
        if std::mem::take(&mut self.cut_is_armed) {
            self.disk.heal();
        }
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(
            f,
            "  {}",
            if self.has_peer { "one of several masters" } else { "the only master" }
        )?;
        for (app, options) in
            App::ALL.iter().zip(self.options).filter(|(_, o)| *o != Options::default())
        {
            writeln!(f, "  {app:?} with {options:?}")?;
        }
        self.faults.iter().try_for_each(|(fault, then)| writeln!(f, "  {fault:?}, then {then} ms"))
    }
}
