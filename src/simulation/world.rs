//! One master and its cluster, moving through virtual time.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use futures::FutureExt;

use super::clock::{Clock, MINUTE, SECOND, Time};
use super::cluster::Cluster;
use super::host::ModelHost;
use super::kubelet::{MANIFESTS, Reach, StaticPod};
use super::leader::{Leader, create_store};
use super::node::{Node, Outages};
use super::promises::Witness;
use super::runtime::{Runtime, Surroundings};
use super::workloads::{App, Behaviour, Options};
use crate::model::{Decision, Record};
use crate::plan::Identity;
use crate::store::{Disk, MemoryDisk};

pub(super) struct World {
    pub(super) node: Node,
    /// As it was once it had settled.
    pub(super) first_cluster: Cluster,
    pub(super) disk: Rc<MemoryDisk>,
    pub(super) leader: Option<Leader>,
    /// The power goes when the disk's scheduled cut strikes.
    pub(super) cut_is_armed: bool,
    pub(super) witness: Witness,
    /// A copy that is made to check a verdict makes no more copies.
    pub(super) checks_one_verdict_in: Option<u64>,
    /// What the world was like when a verdict of safe was last checked.
    pub(super) last_safe: Option<[u64; 4]>,
    pub(super) decisions: Vec<(Time, Decision)>,
    static_pods: (u64, Vec<StaticPod>),
    next_pass: Time,
    /// With nothing changing, polls thin out up to this. Every other deadline is kept.
    pub(super) longest_idle: Time,
    idle: Time,
    /// How long the leader would take to look at the runtime again.
    poll: Time,
    /// What the leader last had reason to look at.
    seen: (u64, u64, [bool; 6]),
}

impl World {
    /// A self-hosted master, with every parent serving and proven.
    pub(super) fn settled(seed: u64, options: [Options; 4], has_peer: bool) -> Self {
        let clock = Clock::new(seed);
        let disk = MemoryDisk::with_folders(&[MANIFESTS]);
        create_store(&disk, seed);
        let node = Node {
            cluster: Cluster::new(options, &clock),
            clock,
            // The peer plays the bootstrap control plane.
            has_peer: true,
            peer_keeps_lease: false,
            refuses_deletion: false,
            refuses_steering: false,
            runtime: Runtime::default(),
            lost_images: BTreeSet::new(),
            slowness: 0,
            spoilt: None,
            kubelet: None,
            outages: Outages::default(),
        };
        let witness = Witness::new(&disk);
        let mut world = Self::of_parts(node, disk, witness);
        world.run_until(5 * MINUTE, "the first start", Self::is_at_rest);
        (world.node.has_peer, world.first_cluster) = (has_peer, world.node.cluster.clone());
        world.decisions.clear();
        world.checks_one_verdict_in = Some(1);
        world.witness.api_away_for = 0;
        world
    }

    fn of_parts(node: Node, disk: Rc<MemoryDisk>, witness: Witness) -> Self {
        Self {
            first_cluster: node.cluster.clone(),
            node,
            disk,
            witness,
            leader: None,
            cut_is_armed: false,
            last_safe: None,
            checks_one_verdict_in: None,
            decisions: Vec::new(),
            static_pods: (0, Vec::new()),
            next_pass: 0,
            longest_idle: MINUTE,
            idle: 0,
            poll: 250,
            seen: Default::default(),
        }
    }

    /// A copy of a settled world, with a new leader and luck of its own.
    pub(super) fn copy_at_rest(&self, seed: u64) -> Self {
        let mut node = self.node.clone();
        node.clock.reseed(seed);
        let mut copy = Self::of_parts(node, self.disk.duplicate(), self.witness.clone());
        copy.run_until(5 * MINUTE, "a new leader's rest", Self::is_at_rest);
        copy
    }

    /// A copy that has just lost power, with nothing that was not synced. Outages are left behind.
    pub(super) fn copy_without_power(&self) -> Self {
        let node = Node { outages: Outages::default(), ..self.node.clone() };
        let mut copy = Self::of_parts(node, self.disk.duplicate_durable(), self.witness.clone());
        copy.cut_power(SECOND);
        copy
    }

    pub(super) fn run_for(&mut self, duration: Time) {
        let end = self.node.clock.now + duration;
        while self.node.clock.now < end {
            self.step(end);
        }
    }

    pub(super) fn run_until(&mut self, patience: Time, what: &str, holds: impl Fn(&Self) -> bool) {
        let end = self.node.clock.now + patience;
        self.step(self.node.clock.now);
        while !holds(self) {
            assert!(self.node.clock.now < end, "{what} did not come about");
            self.step(end);
        }
    }

    /// Stands for the poll that would come within seconds, where the model saves passes.
    pub(super) fn nudge(&mut self) {
        self.node.runtime.version += 1;
        self.node.clock.has_reached(self.node.clock.now + 1);
        self.run_for(5 * SECOND);
    }

    pub(super) fn api_answers(&self) -> bool {
        self.node.api_answers()
    }

    pub(super) fn record(&self, app: App) -> Option<&Record> {
        self.leader.as_ref()?.record(app)
    }

    pub(super) fn static_pods(&self, app: App) -> impl Iterator<Item = &StaticPod> + Clone {
        self.static_pods.1.iter().filter(move |pod| pod.spec.template.app == app)
    }

    /// Every workload that exists is served by its parent alone, proven and without error.
    pub(super) fn is_at_rest(&self) -> bool {
        let rests = |app: App| {
            let (set, is_own) = (self.node.cluster.set(app), app == App::Checkpointer);
            let copies = |checkpoints| {
                self.node
                    .runtime
                    .running(app)
                    .filter(|(s, p)| s.is_checkpoint() == checkpoints && p.serves)
                    .count()
            };
            let status = self.record(app).map(|record| &record.status);
            let is_recorded = match status {
                Some(status) => set.exists && set.annotated && status.error.is_none(),
                None => !set.exists || !set.annotated,
            };
            let mut pods = self.node.cluster.pods.iter().filter(|pod| pod.template.app == app);
            is_recorded
                && pods.all(|pod| set.is_current(pod) && !pod.terminating)
                && self.node.runtime.running(app).count()
                    == usize::from(set.exists) + usize::from(is_own)
                && (copies(false), copies(true)) == (set.exists.into(), is_own.into())
                && self.static_pods(app).count() == usize::from(is_own)
        };
        self.leader.as_ref().is_some_and(|leader| leader.real.deadlines.is_at_rest())
            && App::ALL.into_iter().all(rests)
    }

    pub(super) fn cut_power(&mut self, off_for: Time) {
        self.disk.cut_power_unevenly(self.node.clock.after(0..u64::from(u32::MAX)));
        self.static_pods.0 = u64::MAX;
        self.node.runtime.cut_power(&self.node.clock);
        (self.node.kubelet, self.leader, self.cut_is_armed) = (None, None, false);
        self.node.outages.kubelet = self.node.clock.now + off_for;
    }

    /// Lets everything happen that is due, then moves to the next moment, or to `limit`.
    fn step(&mut self, limit: Time) {
        self.node.clock.advance(limit);
        if self.node.outages.disk.take_if(|end| self.node.clock.has_reached(*end)).is_some() {
            self.disk.heal();
        }
        loop {
            let before = (self.node.runtime.version, self.node.cluster.version, self.disk.writes());
            self.run_node();
            self.run_leader();
            if before == (self.node.runtime.version, self.node.cluster.version, self.disk.writes())
            {
                break;
            }
        }
        let mut witness = std::mem::take(&mut self.witness);
        witness.after_step(self);
        self.witness = witness;
    }

    fn run_node(&mut self) {
        let around = Surroundings {
            etcd: self.node.clock.has_reached(self.node.outages.etcd),
            api: self.api_answers(),
            slowness: self.node.slowness,
            oldest_key: self.node.cluster.set(App::Apiserver).oldest_key,
            spoilt: self.node.spoilt,
        };
        self.node.runtime.run(around, &self.node.clock);
        let api_answers = self.api_answers();
        if self.node.replaces_pods() {
            self.node.cluster.run_controllers(&self.node.runtime, &self.node.clock);
        }
        if self.static_pods.0 != self.disk.writes() {
            self.read_manifests();
        }
        if !self.node.clock.has_reached(self.node.outages.kubelet)
            || !self.node.clock.has_reached(self.node.outages.runtime)
        {
            return;
        }
        self.node.kubelet.get_or_insert_default().run(&mut Reach {
            cluster: api_answers.then_some(&mut self.node.cluster),
            runtime: &mut self.node.runtime,
            disk: &self.disk,
            static_pods: &self.static_pods.1,
            lost_images: &self.node.lost_images,
            clock: &self.node.clock,
        });
        self.node.runtime.follow_ports();
    }

    fn read_manifests(&mut self) {
        // The kubelet's reads must not use up the operations that a scheduled fault counts.
        let files = self.disk.tree(Path::new(MANIFESTS));
        self.static_pods = (self.disk.writes(), StaticPod::parse_all(&files, &self.static_pods.1));
    }

    /// The DaemonSet's copy asks for the lock whenever it runs, and gets it once the static copy yields.
    fn rightful_leader(&mut self) -> Option<Identity> {
        let runs = |is_static| self.copy_of_checkpointer(is_static);
        let (daemon_set_copy, static_copy) = (runs(false), runs(true));
        let leads = |leader: &&mut Leader| Some(&leader.identity) == static_copy.as_ref();
        if let Some(Leader { real, watches, .. }) = self.leader.as_mut().filter(leads) {
            let is_asked = daemon_set_copy.is_some();
            if !real.should_yield(is_asked, &ModelHost { node: &mut self.node, watches }) {
                self.node
                    .clock
                    .has_reached(self.node.clock.now + if is_asked { self.poll } else { 0 });
                return static_copy;
            }
        }
        daemon_set_copy.or(static_copy)
    }

    fn copy_of_checkpointer(&self, is_static: bool) -> Option<Identity> {
        let mut copies = self.node.runtime.running(App::Checkpointer);
        let (sandbox, _) =
            copies.find(|(s, process)| process.serves && s.is_checkpoint() == is_static)?;
        debug_assert_eq!(sandbox.template.behaviour, Behaviour::Good);
        Some(if sandbox.is_checkpoint() {
            Identity::StaticCopy(sandbox.template.workload())
        } else {
            Identity::Pod {
                namespace: sandbox.pod.namespace.clone(),
                name: sandbox.pod.name.clone(),
            }
        })
    }

    fn run_leader(&mut self) {
        let now = self.node.clock.now;
        let rightful = self
            .rightful_leader()
            .filter(|_| self.node.clock.has_reached(self.node.outages.leader));
        if self.leader.as_ref().map(|leader| &leader.identity) != rightful.as_ref() {
            self.leader = rightful.clone().and_then(|identity| Leader::start(identity, &self.disk));
            (self.next_pass, self.idle) = (now, 0);
            if rightful.is_some() && self.leader.is_none() {
                self.node.outages.leader = now + SECOND;
            }
        }
        if self.leader.is_some() {
            self.notice_changes();
            if self.node.clock.has_reached(self.next_pass) {
                self.pass();
            }
        }
        if self.cut_is_armed && self.disk.has_struck() {
            self.cut_power(SECOND);
        }
    }

    /// A watch wakes the daemon at once. The runtime it has to poll.
    fn notice_changes(&mut self) {
        let Outages { etcd, runtime, list, watch, disk, .. } = self.node.outages;
        let ended = [runtime, list, watch, etcd].map(|end| self.node.clock.has_reached(end));
        let flags = [self.api_answers(), ended[0], ended[1], ended[2], ended[3], disk.is_some()];
        let seen = std::mem::replace(
            &mut self.seen,
            (self.node.runtime.version, self.node.cluster.version, flags),
        );
        let latency = match seen {
            seen if seen == self.seen => return,
            (_, cluster, earlier) if cluster != self.seen.1 || earlier != flags => 5..20,
            _ => 1..self.poll,
        };
        (self.next_pass, self.idle) = (self.next_pass.min(self.node.clock.after(latency)), 0);
    }

    fn pass(&mut self) {
        let (Some(mut leader), now) = (self.leader.take(), self.node.clock.now) else { return };
        let had_way_back = App::ALL.map(|app| leader.has_proven(app));
        let host = &mut ModelHost { node: &mut self.node, watches: &mut leader.watches };
        let plan = leader.real.decide(host).now_or_never().unwrap();
        let mut witness = std::mem::take(&mut self.witness);
        witness.before_acting(self, &leader, had_way_back, &plan);
        self.witness = witness;

        let host = &mut ModelHost { node: &mut self.node, watches: &mut leader.watches };
        let (decisions, has_uninstalled) = leader.real.act(plan, host).now_or_never().unwrap();
        let is_busy =
            leader.watches.has_asked || leader.real.due().is_none() || !decisions.is_empty();
        self.decisions.extend(decisions.into_iter().map(|decision| (now, decision)));
        let longest =
            if leader.real.deadlines.is_at_rest() { 10 * MINUTE } else { self.longest_idle };
        self.idle = if is_busy { 0 } else { (self.idle * 4).max(2 * SECOND).min(longest) };
        let deadline = leader.real.deadlines.earliest_wait().map(|at| self.node.clock.time(at));
        self.next_pass = deadline.unwrap_or(Time::MAX).min(now + self.idle).max(now + 10);
        self.poll = self.node.clock.time(leader.real.deadlines.poll().unwrap().1) - now;
        self.node.clock.has_reached(self.next_pass);
        if has_uninstalled {
            self.node.outages.leader = Time::MAX;
        } else {
            self.leader = Some(leader);
            self.check_verdict();
        }
    }

    pub(super) fn store_is_empty(&self) -> bool {
        self.disk.list(Path::new("/store")).unwrap().is_empty()
    }

    pub(super) fn journal(&self) -> String {
        let line = |(at, d): &(Time, Decision)| {
            format!("{at:>9} {:<16} {:?}: {}\n", d.workload.name, d.kind, d.why)
        };
        self.decisions.iter().map(line).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() && super::SHOW_JOURNAL.get() {
            eprintln!("at {} ms, after these decisions:\n{}", self.node.clock.now, self.journal());
            for (app, record) in
                App::ALL.into_iter().filter_map(|app| Some((app, self.record(app)?)))
            {
                eprintln!("{app:?}: {:?}, {:?}", record.state, record.status.error);
            }
        }
    }
}
