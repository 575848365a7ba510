//! Whether one pod serves. The daemon, `status` and `pivot` all ask here.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::deadline::{Clock, Deadline};
use crate::model::{
    Container, ContainerKind, ContainerState, Exit, ProbeResult, ProbeTarget, ProbedListener,
    RuntimePod, Shape,
};

/// With no probe to ask, a container that has run this long serves. A bad flag ends one sooner.
const STEADY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    /// Not all of its containers run.
    Down,
    /// A probe fails.
    Failing,
    /// They run, and no more is known.
    Running,
    Serving,
}

/// A pod as it should be, and as the runtime has it.
pub(crate) struct PodHealth<'a> {
    pub(super) pod: Option<&'a RuntimePod>,
    pub(super) shape: Rc<Shape>,
    pub(crate) health: Health,
    /// An apiserver that is ready, and refuses the daemon's credential.
    pub(super) rejects_credential: bool,
    /// `None` while it is down.
    pub(super) run: Option<Run>,
    /// A container that has crashed since the last look.
    pub(super) crashed: Option<(&'a Container, Exit)>,
    /// While it runs on a port that is steered.
    pub(super) share: Option<Share>,
}

/// A copy's part in a port that is steered.
pub(super) struct Share {
    /// The one that its probes go to. `None` before it listens, and once it drains.
    pub(super) listener: Option<ProbedListener>,
    /// That listener's. It is the copy's too, unless listeners cannot be told apart.
    pub(super) listener_health: Health,
    /// That listener answers, ready or not.
    pub(super) answers: bool,
    /// As the last plan left them.
    pub(super) has_clients: bool,
}

/// A container of a pod on the host's network.
#[derive(Clone)]
pub(super) struct PortUser {
    pub(super) pod: String,
    pub(super) container: Container,
    pub(super) steered_port: Option<u16>,
}

/// A stretch of time in which the same long-running containers have all run.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Run {
    containers: Vec<String>,
    since: Instant,
}

/// What earlier looks at the runtime have shown of some pods.
#[derive(Default)]
pub(crate) struct History {
    /// By pod UID.
    runs: BTreeMap<String, Run>,
    /// The containers whose exit is no news: it has been seen, or we caused it. `None` before the
    /// first look.
    known_exits: Option<BTreeSet<String>>,
    /// At the last look.
    port_users: Vec<PortUser>,
}

impl History {
    /// `probes` has the last result of each of [`PodHealth::probes`].
    pub(crate) fn assess<'a>(
        &mut self,
        pod: Option<&'a RuntimePod>,
        shape: Rc<Shape>,
        probes: &BTreeMap<String, ProbeResult>,
        clock: &Clock,
    ) -> PodHealth<'a> {
        let crashed = pod.and_then(|pod| self.new_crash(pod, &shape));
        let run = pod.and_then(|pod| self.follow_run(pod, &shape, clock));
        let health = run.as_ref().map_or(Health::Down, |run| run.health(&shape, probes, clock));
        let mut results =
            run.iter().flat_map(|run| &run.containers).filter_map(|id| probes.get(id));
        let rejects_credential = results.any(|result| *result == ProbeResult::RejectsCredential);
        PodHealth { pod, shape, health, rejects_credential, run, crashed, share: None }
    }

    fn new_crash<'a>(&self, pod: &'a RuntimePod, shape: &Shape) -> Option<(&'a Container, Exit)> {
        // After a reboot every container of a dead sandbox looks as if it had crashed.
        let known = self.known_exits.as_ref().filter(|_| pod.ready)?;
        let mut news = pod.containers.iter().filter(|c| !known.contains(&c.id));
        news.find_map(|c| Some((c, c.exit().filter(|exit| exit.is_crash_of(c, shape))?)))
    }

    fn follow_run(&mut self, pod: &RuntimePod, shape: &Shape, clock: &Clock) -> Option<Run> {
        let earlier = self.runs.remove(&pod.uid);
        let running = |name: &str| Some(pod.running().find(|c| c.name == name)?.id.clone());
        let containers: Option<Vec<_>> = shape.long_running().map(|c| running(&c.name)).collect();
        let containers = containers.filter(|_| pod.is_alive())?;
        let earlier = earlier.filter(|run| run.containers == containers);
        let run = earlier.unwrap_or(Run { containers, since: clock.now.instant });
        self.runs.insert(pod.uid.clone(), run.clone());
        Some(run)
    }

    /// Ends a look: forgets all other pods, and takes the exits of these as seen.
    pub(super) fn keep(&mut self, pods: &[&RuntimePod]) {
        self.runs.retain(|uid, _| pods.iter().any(|pod| pod.uid == *uid));
        let earlier = self.known_exits.take().unwrap_or_default();
        let containers = pods.iter().flat_map(|pod| &pod.containers);
        let known = containers.filter(|c| c.exit().is_some() || earlier.contains(&c.id));
        self.known_exits = Some(known.map(|c| c.id.clone()).collect());
    }

    /// Adds those that have been removed since the last look.
    pub(super) fn with_removed(&mut self, listed: Vec<PortUser>) -> Vec<PortUser> {
        let mut users = std::mem::replace(&mut self.port_users, listed.clone());
        users.retain(|old| listed.iter().all(|new| new.container.id != old.container.id));
        users.extend(listed);
        users
    }

    /// A container that we stop has not crashed, whatever its code. Returns whether this is the
    /// first time that it is stopped.
    pub(super) fn expect_exit(&mut self, container: &Container) -> bool {
        self.known_exits.get_or_insert_default().insert(container.id.clone())
    }
}

impl Run {
    fn health(
        &self,
        shape: &Shape,
        probes: &BTreeMap<String, ProbeResult>,
        clock: &Clock,
    ) -> Health {
        let each = shape.long_running().zip(&self.containers).map(|(wanted, container)| {
            match (&wanted.probe, probes.get(container)) {
                (Some(_), Some(ProbeResult::Passes)) => Health::Serving,
                (Some(_), Some(_)) => Health::Failing,
                (None, _) if clock.has_passed(Deadline::Steady, self.since, STEADY) => {
                    Health::Serving
                }
                _ => Health::Running,
            }
        });
        each.min().unwrap_or(Health::Running)
    }
}

impl Share {
    pub(super) fn health_of(&self, index: usize) -> Option<Health> {
        self.listener.as_ref().filter(|it| it.index == index).map(|_| self.listener_health)
    }
}

impl PodHealth<'_> {
    pub(super) fn runs(&self) -> bool {
        self.health != Health::Down
    }

    pub(super) fn serves(&self) -> bool {
        self.health == Health::Serving
    }

    pub(super) fn has_run_for(&self, duration: Duration, clock: &Clock) -> bool {
        clock.has_passed(Deadline::Steady, self.run.as_ref().map(|run| run.since), duration)
    }

    /// Whether it has outlasted a crash at its start, whatever its probes say.
    pub(crate) fn is_steady(&self, clock: &Clock) -> bool {
        self.has_run_for(STEADY, clock)
    }

    /// On the host's network, a probe may be answered by another copy that has the port.
    pub(super) fn can_be_answered_for(&self) -> bool {
        self.shape.host_network && self.shape.has_probe() && self.share.is_none()
    }

    /// New connections are steered to it.
    pub(super) fn has_clients(&self) -> bool {
        self.share.as_ref().is_some_and(|share| share.has_clients)
    }

    /// New connections are steered to another copy, so it can be stopped unnoticed.
    pub(super) fn is_relieved(&self) -> bool {
        self.share.as_ref().is_some_and(|share| !share.has_clients)
    }

    /// The ID of its first long-running container, while all run.
    pub(super) fn main_container(&self) -> Option<&String> {
        self.run.as_ref()?.containers.first()
    }

    pub(super) fn has_sandbox(&self) -> bool {
        self.pod.is_some_and(|pod| pod.ready)
    }

    pub(super) fn containers(&self) -> impl Iterator<Item = &Container> {
        self.pod.iter().flat_map(|pod| &pod.containers)
    }

    /// The state of each container of this kind, or `None` for one that is not there yet.
    pub(super) fn states(
        &self,
        kind: ContainerKind,
    ) -> impl Iterator<Item = Option<ContainerState>> {
        let state = |name: &str| Some(self.pod?.container(name)?.state);
        self.shape.of_kind(kind).map(move |container| state(&container.name))
    }

    pub(super) fn runs_init_container(&self) -> bool {
        self.states(ContainerKind::Init).any(|state| state == Some(ContainerState::Running))
    }

    /// The probes that would tell whether it serves, by container ID.
    pub(crate) fn probes(&self) -> impl Iterator<Item = (String, ProbeTarget)> {
        let containers = self.run.iter().flat_map(|run| &run.containers);
        self.shape.long_running().zip(containers).filter_map(|(wanted, container)| {
            let sandbox = self.pod.filter(|_| !self.shape.host_network).map(|p| p.sandbox.clone());
            let (probe, apiserver) = (wanted.probe.clone()?, wanted.apiserver.clone());
            let listener = match &self.share {
                Some(share) => Some(share.listener.clone()?),
                None => None,
            };
            Some((container.clone(), ProbeTarget { probe, apiserver, sandbox, listener }))
        })
    }
}
