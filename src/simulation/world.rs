//! One master and its cluster, moving through virtual time.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use super::clock::{Clock, MINUTE, SECOND, Time};
use super::cluster::Cluster;
use super::kubelet::{Kubelet, MANIFESTS, Reach, StaticPod};
use super::leader::{Leader, create_store};
use super::promises::Witness;
use super::runtime::{Runtime, Surroundings};
use super::workloads::{App, Behaviour, Options};
use crate::model::{Decision, DoneBy, Evidence, Record};
use crate::plan::Identity;
use crate::store::{Disk, MemoryDisk};

pub(super) struct World {
    pub(super) clock: Clock,
    pub(super) cluster: Cluster,
    /// As it was once it had settled.
    pub(super) first_cluster: Cluster,
    /// Another master serves the API and runs the controllers, whatever this one does.
    pub(super) has_peer: bool,
    pub(super) disk: Rc<MemoryDisk>,
    pub(super) runtime: Runtime,
    pub(super) lost_images: BTreeSet<String>,
    pub(super) kubelet: Option<Kubelet>,
    pub(super) leader: Option<Leader>,
    pub(super) outages: Outages,
    /// The power goes when the disk's scheduled cut strikes.
    pub(super) cut_is_armed: bool,
    pub(super) witness: Witness,
    pub(super) decisions: Vec<(Time, Decision)>,
    static_pods: (u64, Vec<StaticPod>),
    next_pass: Time,
    /// With nothing changing, passes thin out up to this. The daemon may always be late.
    pub(super) longest_idle: Time,
    idle: Time,
    /// How long the leader would take to look at the runtime again.
    poll: Time,
    /// What the leader last had reason to look at.
    seen: (u64, u64, [bool; 5]),
}

/// When each ends.
#[derive(Default)]
pub(super) struct Outages {
    pub(super) etcd: Time,
    pub(super) kubelet: Time,
    pub(super) runtime: Time,
    pub(super) leader: Time,
    /// The pod list is refused.
    pub(super) list: Time,
    /// The watch is silent, so its answers go stale.
    pub(super) watch: Time,
    pub(super) disk: Option<Time>,
}

impl World {
    /// A self-hosted master, with every parent serving and proven.
    pub(super) fn settled(seed: u64, options: [Options; 4], has_peer: bool) -> Self {
        let clock = Clock::new(seed);
        let disk = MemoryDisk::with_folders(&[MANIFESTS]);
        create_store(&disk, seed);
        let mut world = Self {
            cluster: Cluster::new(options, &clock),
            first_cluster: Cluster::new(options, &clock),
            clock,
            // The peer plays the bootstrap control plane.
            has_peer: true,
            witness: Witness::new(&disk),
            disk,
            runtime: Runtime::default(),
            lost_images: BTreeSet::new(),
            kubelet: None,
            leader: None,
            outages: Outages::default(),
            cut_is_armed: false,
            decisions: Vec::new(),
            static_pods: (0, Vec::new()),
            next_pass: 0,
            longest_idle: 16 * SECOND,
            idle: 0,
            poll: 250,
            seen: Default::default(),
        };
        world.run_until(5 * MINUTE, "the first start", Self::is_at_rest);
        (world.has_peer, world.first_cluster) = (has_peer, world.cluster.clone());
        world.decisions.clear();
        world.witness.api_away_for = 0;
        world
    }

    pub(super) fn run_for(&mut self, duration: Time) {
        let end = self.clock.now + duration;
        while self.clock.now < end {
            self.step(end);
        }
    }

    pub(super) fn run_until(&mut self, patience: Time, what: &str, holds: impl Fn(&Self) -> bool) {
        let end = self.clock.now + patience;
        self.step(self.clock.now);
        while !holds(self) {
            assert!(self.clock.now < end, "{what} did not come about");
            self.step(end);
        }
    }

    /// Stands for the poll that would come within seconds, where the model saves passes.
    pub(super) fn nudge(&mut self) {
        self.runtime.version += 1;
        self.clock.has_reached(self.clock.now + 1);
        self.run_for(5 * SECOND);
    }

    pub(super) fn api_answers(&self) -> bool {
        self.clock.has_reached(self.outages.etcd)
            && (self.has_peer || self.runtime.answers(App::Apiserver))
    }

    /// While this node's scheduler serves, it is the one that holds the Lease.
    pub(super) fn evidence(&self, app: App) -> Option<Evidence> {
        let serves = self.runtime.answers(app);
        let is_another = self.has_peer && (app == App::Apiserver || !serves);
        let done_by = if is_another { DoneBy::AnotherNode } else { DoneBy::Any };
        let evidence = Evidence { after: self.clock.instant(self.clock.now), done_by };
        (self.api_answers() && (serves || self.has_peer)).then_some(evidence)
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
            let (set, is_own) = (self.cluster.set(app), app == App::Checkpointer);
            let copies = |checkpoints| {
                self.runtime
                    .running(app)
                    .filter(|(s, p)| s.is_checkpoint() == checkpoints && p.serves)
                    .count()
            };
            let status = self.record(app).map(|record| &record.status);
            let is_recorded = match status {
                Some(status) => set.exists && set.annotated && status.error.is_none(),
                None => !set.exists || !set.annotated,
            };
            is_recorded
                && self.runtime.running(app).count()
                    == usize::from(set.exists) + usize::from(is_own)
                && (copies(false), copies(true)) == (set.exists.into(), is_own.into())
                && self.static_pods(app).count() == usize::from(is_own)
        };
        self.leader.as_ref().is_some_and(|leader| leader.deadlines.is_at_rest())
            && App::ALL.into_iter().all(rests)
    }

    pub(super) fn cut_power(&mut self, off_for: Time) {
        self.disk.cut_power_unevenly(self.clock.after(0..u64::from(u32::MAX)));
        self.static_pods.0 = u64::MAX;
        self.runtime.cut_power(&self.clock);
        (self.kubelet, self.leader, self.cut_is_armed) = (None, None, false);
        self.outages.kubelet = self.clock.now + off_for;
    }

    /// Lets everything happen that is due, then moves to the next moment, or to `limit`.
    fn step(&mut self, limit: Time) {
        self.clock.advance(limit);
        if self.outages.disk.take_if(|end| self.clock.has_reached(*end)).is_some() {
            self.disk.heal();
        }
        loop {
            let before = (self.runtime.version, self.cluster.version, self.disk.writes());
            self.run_node();
            self.run_leader();
            if before == (self.runtime.version, self.cluster.version, self.disk.writes()) {
                break;
            }
        }
        let mut witness = std::mem::take(&mut self.witness);
        witness.after_step(self);
        self.witness = witness;
    }

    fn run_node(&mut self) {
        let around = Surroundings {
            etcd: self.clock.has_reached(self.outages.etcd),
            api: self.api_answers(),
        };
        self.runtime.run(around, &self.clock);
        let api_answers = self.api_answers();
        if api_answers && (self.has_peer || self.runtime.answers(App::Scheduler)) {
            self.cluster.run_controllers(&self.clock);
        }
        if self.static_pods.0 != self.disk.writes() {
            self.read_manifests();
        }
        if !self.clock.has_reached(self.outages.kubelet)
            || !self.clock.has_reached(self.outages.runtime)
        {
            return;
        }
        self.kubelet.get_or_insert_default().run(&mut Reach {
            cluster: api_answers.then_some(&mut self.cluster),
            runtime: &mut self.runtime,
            disk: &self.disk,
            static_pods: &self.static_pods.1,
            lost_images: &self.lost_images,
            clock: &self.clock,
        });
    }

    fn read_manifests(&mut self) {
        // The kubelet's reads must not use up the operations that a scheduled fault counts.
        let files = self.disk.tree(Path::new(MANIFESTS));
        self.static_pods = (self.disk.writes(), StaticPod::parse_all(&files, &self.static_pods.1));
    }

    /// The DaemonSet's copy leads whenever it runs.
    fn rightful_leader(&self) -> Option<Identity> {
        let copies = self.runtime.running(App::Checkpointer).filter(|(_, process)| process.serves);
        let (sandbox, _) = copies.min_by_key(|(sandbox, _)| sandbox.is_checkpoint())?;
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
        let now = self.clock.now;
        let rightful =
            self.rightful_leader().filter(|_| self.clock.has_reached(self.outages.leader));
        if self.leader.as_ref().map(|leader| &leader.identity) != rightful.as_ref() {
            self.leader =
                rightful.clone().and_then(|identity| Leader::start(identity, &self.disk, now));
            (self.next_pass, self.idle) = (now, 0);
            if rightful.is_some() && self.leader.is_none() {
                self.outages.leader = now + SECOND;
            }
        }
        if self.leader.is_some() {
            self.notice_changes();
            if self.clock.has_reached(self.next_pass) {
                self.pass();
            }
        }
        if self.cut_is_armed && self.disk.has_struck() {
            self.cut_power(SECOND);
        }
    }

    /// A watch wakes the daemon at once. The runtime it has to poll.
    fn notice_changes(&mut self) {
        let Outages { runtime, list, watch, disk, .. } = self.outages;
        let ended = [runtime, list, watch].map(|end| self.clock.has_reached(end));
        let flags = [self.api_answers(), ended[0], ended[1], ended[2], disk.is_some()];
        let seen =
            std::mem::replace(&mut self.seen, (self.runtime.version, self.cluster.version, flags));
        let latency = match seen {
            seen if seen == self.seen => return,
            (_, cluster, earlier) if cluster != self.seen.1 || earlier != flags => 5..20,
            _ => 1..self.poll,
        };
        (self.next_pass, self.idle) = (self.next_pass.min(self.clock.after(latency)), 0);
    }

    fn pass(&mut self) {
        let (Some(mut leader), now) = (self.leader.take(), self.clock.now) else { return };
        let had_way_back = App::ALL.map(|app| leader.has_proven(app));
        let mut plan = leader.plan(self);
        let mut witness = std::mem::take(&mut self.witness);
        witness.before_acting(self, &leader, had_way_back, &plan);
        self.witness = witness;

        let decisions = std::mem::take(&mut plan.decisions);
        let (outcome, has_asked) = leader.apply(plan);
        let is_busy = has_asked || !decisions.is_empty();
        let decisions = decisions.into_iter().filter(|decision| decision.holds(&leader.records));
        self.decisions.extend(decisions.map(|decision| (now, decision)));
        for (container, grace) in
            outcome.stops.iter().filter(|_| self.clock.has_reached(self.outages.runtime))
        {
            let grace = Time::try_from(grace.as_millis()).unwrap();
            let stopped =
                self.runtime.by_container(container).map(|s| s.terminate(grace, &self.clock));
            self.runtime.version += u64::from(stopped == Some(true));
        }
        for (uid, name) in
            outcome.exits.iter().filter(|_| self.clock.has_reached(self.outages.runtime))
        {
            if let Some(kubelet) = &mut self.kubelet {
                kubelet.forget_exit(uid, name, &mut self.runtime, &self.clock);
            }
        }
        let longest = if leader.deadlines.is_at_rest() { 10 * MINUTE } else { self.longest_idle };
        self.idle = if is_busy { 0 } else { (self.idle * 2).max(SECOND).min(longest) };
        self.next_pass = now + self.idle.max(10);
        self.poll = self.clock.time(leader.deadlines.poll().unwrap().1) - now;
        self.clock.has_reached(self.next_pass);
        if outcome.uninstalled {
            self.outages.leader = Time::MAX;
        } else {
            self.leader = Some(leader);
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
            eprintln!("at {} ms, after these decisions:\n{}", self.clock.now, self.journal());
            for (app, record) in
                App::ALL.into_iter().filter_map(|app| Some((app, self.record(app)?)))
            {
                eprintln!("{app:?}: {:?}, {:?}", record.state, record.status.error);
            }
        }
    }
}
