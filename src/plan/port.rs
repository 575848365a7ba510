//! The race for a port that is not steered. A parent cannot start while its checkpoint has the
//! port, and the kubelet backs off when it fails. So the checkpoint steps aside at the first sure
//! sign of a start, and returns if none comes.

use std::time::{Duration, Instant};

use super::blame::{self, Cause};
use super::choice::Suspect;
use super::copies::ParentCopy;
use super::deadline::{Clock, Deadline, Poll, Timer};
use super::health::Health;
use super::workload::Workload;
use crate::model::{Container, ContainerKind, ContainerState, Reach, RevisionId, RuntimePod};

/// A parent that has run this long is not in a tight crash loop.
const SETTLED: Duration = Duration::from_secs(5);
/// The kubelet creates a container within this long of its sandbox, unless it has yet to list the
/// cluster's Services.
const FIRST_TRY: Duration = Duration::from_secs(5);
/// A new pod's second try comes within about 2 s of its first.
const SECOND_TRY: Duration = Duration::from_secs(3);
/// A try comes up to 15 s after its back-off ends, when the kubelet next syncs the pod.
const TRY_AFTER_BACK_OFF: Duration = Duration::from_secs(20);
const TIME_TO_STOP: Duration = Duration::from_secs(1);
/// Covers the tries after the kubelet's first two back-offs, which it may not have reported yet.
const START_IS_NEAR: Duration = Duration::from_secs(40);
/// After this many, the port is not the cause.
const MOST_LOSSES: u8 = 5;

/// One parent's tries at starting, on one revision.
#[derive(Default)]
pub(super) struct Race {
    parent: Option<(String, Option<RevisionId>)>,
    /// Crashes that the checkpoint may have caused.
    losses: u8,
    last_crash: Option<Instant>,
    /// We stepped aside for a try that never came, so the next has to be seen.
    had_false_start: bool,
    /// The parent as the runtime last showed it, and since when it could have started from there.
    last_seen: Option<RuntimePod>,
    awaited: Timer,
}

/// Why a checkpoint steps aside.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    /// On a port that is steered there is no race.
    HasClients,
    Runs,
    SharesPort,
    Starting,
    AboutToStart,
    BackOffEnds,
    /// At boot all parents start at once and starve the checkpoints, which request no CPU and so
    /// cannot free their ports in time. The kubelet does not back off if the exit is removed.
    LostAtBoot,
}

pub(super) enum ParentNews {
    Failed(String),
    TimedOut(String),
    /// In the container of this name.
    LostAtBoot(String),
}

impl Race {
    /// Counts a crash of the parent since the last plan.
    pub(super) fn watch(
        &mut self,
        workload: &Workload<'_>,
        suspect: Suspect,
    ) -> Option<ParentNews> {
        let (parent, record) = (workload.copies.parent()?, &*workload.record);
        let trying = Some((parent.uid.clone(), parent.known.revision.clone()));
        if self.parent != trying {
            *self = Self { parent: trying, ..Self::default() };
        }
        let fault = blame::fault(workload, &parent.copy).map(ParentNews::Failed);
        let Some((container, _)) = parent.copy.crashed else { return fault };
        (self.last_crash, self.had_false_start) = (Some(workload.node.clock.now.instant), false);
        match blame::cause(workload, &parent.copy)? {
            Cause::Own(_) => return fault,
            // Only a checkpoint that works can be said to have won.
            Cause::LostRace if suspect == Suspect::Revision => {
                self.losses = self.losses.saturating_add(1);
            }
            Cause::LostRace | Cause::Excused => return None,
        }
        let is_apiserver = record.role.is_apiserver();
        let sat_out = is_apiserver && record.state.active().is_some();
        if self.losses == 1 && !sat_out && is_first_try_since_boot(parent) {
            return Some(ParentNews::LostAtBoot(container.name.clone()));
        }
        // An apiserver that has failed before is not worth another outage to make sure.
        let has_failed = parent.revision().is_some_and(|id| record.has_failed(id));
        let gives_up =
            self.losses >= MOST_LOSSES || (is_apiserver && has_failed && container.attempt > 0);
        (gives_up && blame::can_be_judged(workload))
            .then(|| ParentNews::Failed("it exited at every one of its tries".to_owned()))
    }

    /// While standing in. A start follows soon on the pod's last progress or on the end of its
    /// back-off, or else on something that cannot be foreseen.
    pub(super) fn await_start(&mut self, workload: &Workload<'_>) {
        let (Some(parent), clock) = (workload.copies.parent(), workload.node.clock) else { return };
        if self.last_seen.as_ref() != parent.copy.pod {
            (self.last_seen, self.awaited) = (parent.copy.pod.cloned(), Timer::default());
        }
        let can_come = parent.copy.has_sandbox() || workload.node.observed.api == Reach::Answers;
        let can_start = parent.copy.shape.host_network && has_images(workload, parent) && can_come;
        let is_recent = self.awaited.run_while(can_start, clock.now) < START_IS_NEAR;
        let leaves_back_off = parent.copy.containers().filter_map(Container::exit).any(|exit| {
            let waited = clock.now.wall.duration_since(exit.at).unsigned_abs() + TIME_TO_STOP;
            let overdue = parent.back_off().and_then(|delay| waited.checked_sub(delay));
            overdue.is_some_and(|overdue| overdue < START_IS_NEAR)
        });
        if can_start && (is_recent || leaves_back_off) {
            clock.poll(Poll::PortRace);
        }
    }

    /// Whether the checkpoint of this revision should step aside now.
    pub(super) fn sign(
        &self,
        workload: &Workload<'_>,
        revision: &RevisionId,
        suspect: Suspect,
    ) -> Option<Sign> {
        let parent = workload.copies.parent().filter(|parent| parent.copy.has_sandbox())?;
        let (copy, clock) = (&parent.copy, workload.node.clock);
        let checkpoint = workload.copies.checkpoint_health(revision);
        let is_apiserver = workload.record.role.is_apiserver();
        let none_serves = suspect == Suspect::Dependency;
        // A checkpoint that crashes holds no port. Two crash loops must not make manifests flap.
        if none_serves && matches!(checkpoint, Health::Down | Health::Running) {
            return (copy.serves() || copy.has_run_for(SETTLED, clock)).then_some(Sign::Runs);
        }
        let is_shared = workload.stored(revision).is_some_and(|stored| stored.shape.shares_port());
        if is_shared && copy.shape.shares_port() && self.losses == 0 {
            return copy.is_steady(clock).then_some(Sign::SharesPort);
        }
        // After a boot the kubelet starts the apiserver's parent as soon as the checkpoint answers,
        // which is before it is ready. To step aside then would make one long outage of two starts.
        let sits_out = is_apiserver && checkpoint != Health::Down && self.losses == 0;
        if sits_out && is_first_try_since_boot(parent) && !copy.has_run_for(SETTLED, clock) {
            return None;
        }
        if is_starting(workload, parent) {
            return Some(Sign::Starting);
        }
        // What follows is a guess, which leaves a longer gap. The apiserver's is dear.
        let is_worth_it = none_serves || self.losses > u8::from(is_apiserver);
        let back_off_ends = parent.back_off().filter(|_| is_worth_it).is_some_and(|delay| {
            clock.has_passed(Deadline::BackOff, self.last_crash, delay.saturating_sub(TIME_TO_STOP))
        });
        let is_next = copy.shape.host_network
            && !parent.is_stuck()
            && has_images(workload, parent)
            && copy.pod.is_some_and(|pod| pod.is_about_to_start(&copy.shape));
        let guess =
            back_off_ends.then_some(Sign::BackOffEnds).or(is_next.then_some(Sign::AboutToStart));
        guess.filter(|_| !self.had_false_start)
    }

    /// While handing over: whether the try that the checkpoint stepped aside for, at `since`, is
    /// over or has not come.
    pub(super) fn is_overdue(&self, workload: &Workload<'_>, sign: Sign, since: Instant) -> bool {
        let (Some(parent), clock) = (workload.copies.parent(), workload.node.clock) else {
            return true;
        };
        poll_for_loss(clock, since);
        let is_new_pod = parent.copy.containers().all(|container| container.attempt == 0);
        let (start, wait) = match self.last_crash.filter(|crash| *crash > since) {
            Some(crash) => (crash, if is_new_pod { SECOND_TRY } else { Duration::ZERO }),
            None if sign == Sign::BackOffEnds => (since, TRY_AFTER_BACK_OFF),
            None => (since, FIRST_TRY),
        };
        !is_starting(workload, parent) && clock.has_passed(Deadline::Start, start, wait)
    }

    /// The checkpoint returns from a handover that began at `since`.
    pub(super) fn step_back_in(&mut self, since: Instant) {
        self.had_false_start = self.last_crash.is_none_or(|crash| crash <= since);
    }
}

impl Sign {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::HasClients => "serves, and has the clients",
            Self::Runs => "runs",
            Self::SharesPort => "shares the port",
            Self::Starting => "is starting",
            Self::AboutToStart => "is about to start",
            Self::BackOffEnds => "is about to leave its back-off",
            Self::LostAtBoot => "lost the race for its port, and tries again",
        }
    }
}

/// A lost race must be seen before the kubelet sees it.
fn poll_for_loss(clock: &Clock, since: Instant) {
    if clock.now.instant - since < SECOND_TRY {
        clock.poll(Poll::PortRace);
    }
}

fn has_images(workload: &Workload<'_>, parent: &ParentCopy<'_>) -> bool {
    // A parent that is neither saved nor listed is known only by another revision's shape.
    let is_known = parent.known.revision.is_some() || workload.pod_list().is_some();
    let images = workload.node.observed.images;
    is_known && parent.copy.shape.images().all(|image| images.get(image) == Some(&true))
}

/// Whether a main container is there, none waits to be restarted, and the rest can follow.
fn is_starting(workload: &Workload<'_>, parent: &ParentCopy<'_>) -> bool {
    let (copy, images) = (&parent.copy, workload.node.observed.images);
    let is_stuck = parent.is_stuck() || copy.shape.images().any(|i| images.get(i) == Some(&false));
    copy.states(ContainerKind::Main).any(|state| state.is_some())
        && copy.states(ContainerKind::Main).all(|state| match state {
            Some(state) => matches!(state, ContainerState::Created | ContainerState::Running),
            None => !is_stuck,
        })
}

/// Whether it has run before, and its sandbox is new, as after a reboot. Only a new sandbox is sure
/// to make the kubelet look at the pod again soon, and a new pod has a second try anyway.
fn is_first_try_since_boot(parent: &ParentCopy<'_>) -> bool {
    let Some(pod) = parent.copy.pod else { return false };
    let mut mains = parent.copy.shape.of_kind(ContainerKind::Main);
    match mains.find_map(|main| pod.container(&main.name)) {
        Some(container) => {
            let delay = container.created.duration_since(pod.created).unsigned_abs();
            container.attempt > 0 && delay < FIRST_TRY
        }
        None => parent.known.run.as_ref().is_some_and(|run| run.sandbox != pod.sandbox),
    }
}
