//! Stepping aside for a parent, and what becomes of its try.

use std::time::Duration;

use super::cast::{Health, ParentCopy};
use super::memory::held_for;
use super::trial::Crash;
use super::turn::Turn;
use super::{Action, Container, ContainerState, DecisionKind, HoldUp, Pace, Reach, State};
use crate::model::{ContainerKind, RevisionId};

/// With a shared port, about how long a parent needs before it can use the port alone.
const HEAD_START: Duration = Duration::from_secs(2);
/// A parent that has run this long is not in a tight crash loop.
const SETTLED: Duration = Duration::from_secs(5);
/// The kubelet creates a container within this long of its sandbox.
const FALSE_START: Duration = Duration::from_secs(5);
/// A new pod's second try comes within about 2 s of its first.
const SECOND_TRY: Duration = Duration::from_secs(3);
/// A try comes up to 15 s after its back-off ends, when the kubelet next syncs the pod.
const FORETOLD_TRY: Duration = Duration::from_secs(20);
const FORETOLD_LEAD: Duration = Duration::from_secs(1);
/// Covers the tries after the kubelet's first two back-offs, which it may not have reported yet.
const START_IS_NEAR: Duration = Duration::from_secs(40);
/// After this many, the port is not the cause.
const MOST_LOST_RACES: u8 = 5;

impl<'a> Turn<'a> {
    /// While standing in: steps aside if this parent is about to start.
    pub(super) fn await_parent(&mut self, parent: &ParentCopy<'a>, revision: &RevisionId) {
        if parent.copy.crashed.is_some() && self.judge_exit(parent) {
            return;
        }
        // A parent that we have not saved is known only by another revision's shape.
        let is_known = parent.known.revision.is_some() || self.pod_list().is_some();
        let has_images = is_known
            && parent.copy.shape.images().all(|i| self.observed.images.get(i) == Some(&true));
        let can_come = parent.copy.has_sandbox() || self.observed.api == Reach::Answers;
        self.watch_for_start(parent, parent.copy.shape.host_network && has_images && can_come);
        let Some(why) = self.reason_to_step_aside(parent, revision, has_images) else { return };
        self.enter(State::HandingOver);
        self.note(DecisionKind::HandingOver, format!("pod {} {why}", parent.known.name));
    }

    /// A start follows soon on the pod's last progress or on the end of its back-off, or else on
    /// something that we cannot foresee.
    fn watch_for_start(&mut self, parent: &ParentCopy<'a>, can_start: bool) {
        let tries = &mut self.memory.stint.tries;
        if tries.last_seen.as_ref() != parent.copy.pod {
            (tries.last_seen, tries.awaited_since) = (parent.copy.pod.cloned(), None);
        }
        let is_recent = held_for(&mut tries.awaited_since, can_start, self.now) < START_IS_NEAR;
        if can_start && (is_recent || self.is_leaving_back_off(parent)) {
            self.hurry(Pace::Near);
        }
    }

    fn is_leaving_back_off(&self, parent: &ParentCopy<'a>) -> bool {
        let Some(delay) = parent.back_off() else { return false };
        let containers = parent.copy.pod.iter().flat_map(|pod| &pod.containers);
        containers.filter_map(Container::exit).any(|exit| {
            let waited = self.now.wall.duration_since(exit.at).unsigned_abs() + FORETOLD_LEAD;
            waited.checked_sub(delay).is_some_and(|overdue| overdue < START_IS_NEAR)
        })
    }

    fn reason_to_step_aside(
        &mut self,
        parent: &ParentCopy<'a>,
        revision: &RevisionId,
        has_images: bool,
    ) -> Option<&'static str> {
        let copy = &parent.copy;
        let health = self.checkpoint_health(revision);
        let shares_port = copy.shape.shares_port
            && self.stored(revision).is_some_and(|stored| stored.shape.shares_port);
        // Stepping aside early leaves a longer gap, and the apiserver's is dear.
        let races_to_lose = if self.record.role.is_apiserver() { 2 } else { 1 };
        let tries = &self.memory.stint.tries;
        if !copy.has_sandbox() {
            return None;
        }
        // A checkpoint that crashes holds no port. Two crash loops must not make manifests flap.
        if self.memory.stint.struggling && matches!(health, Health::Down | Health::Running) {
            let settled = copy.health == Health::Serving || copy.running_for >= SETTLED;
            return settled.then_some("runs");
        }
        if shares_port && tries.lost_races == 0 {
            return (copy.runs() && copy.running_for >= HEAD_START).then_some("shares the port");
        }
        if self.sits_out_first_try(parent, health) {
            return None;
        }
        if self.is_starting(parent) {
            return Some("is starting");
        }
        if let (Some(delay), Some(loss)) = (parent.back_off(), tries.last_loss) {
            let is_due = self.now.instant - loss + FORETOLD_LEAD >= delay;
            // A checkpoint that does not serve loses nothing by going early.
            let is_worth_it = tries.lost_races >= races_to_lose || self.memory.stint.struggling;
            if is_due && is_worth_it && !tries.foretold {
                self.memory.stint.tries.foretold = true;
                return Some("is about to leave its back-off");
            }
        }
        let is_first_try = copy.states(ContainerKind::Main).all(|state| state.is_none());
        let init_done = copy
            .states(ContainerKind::Init)
            .all(|state| matches!(state, Some(ContainerState::Exited(exit)) if exit.code == 0));
        // Off the host's network there is no race, so there is no need to guess.
        let is_sure = copy.shape.host_network && !copy.shape.pulls_always && !tries.false_start;
        let is_stuck = matches!(parent.hold_up, Some(HoldUp::Stuck(_)));
        (is_first_try && init_done && has_images && is_sure && !is_stuck)
            .then_some("is about to start")
    }

    /// After a boot the kubelet starts the apiserver's parent as soon as the checkpoint answers,
    /// which is before it is ready. To step aside then would make one long outage of two starts.
    fn sits_out_first_try(&self, parent: &ParentCopy<'a>, checkpoint: Health) -> bool {
        self.record.role.is_apiserver()
            && checkpoint != Health::Down
            && parent.copy.running_for < SETTLED
            && self.memory.stint.tries.lost_races == 0
            && is_first_try_since_boot(parent)
    }

    pub(super) fn handing_over(&mut self) {
        // A lost race must be seen before the kubelet sees it.
        self.hurry(if self.time_in_state() < SECOND_TRY { Pace::Near } else { Pace::Watchful });
        let Some(parent) = self.cast.parent().filter(|parent| parent.copy.has_sandbox()) else {
            return self.step_back_in("the parent is not starting after all");
        };
        let copy = &parent.copy;
        let contested = copy.can_be_answered_for() && self.cast.a_checkpoint_is_alive();
        if copy.health == Health::Serving && !contested {
            self.parent_serves();
            if let Some(revision) = parent.started_with() {
                self.absolve(revision, "its parent serves");
            }
            self.withdraw_verdicts("the parent serves");
            self.enter(State::Standby);
            return self
                .note(DecisionKind::HandedOver, format!("pod {} serves", parent.known.name));
        }
        if copy.crashed.is_some() && self.judge_exit(parent) {
            return;
        }
        if let Some(why) = self.timed_out(copy.health) {
            if !self.fall_back(parent, &why) {
                self.enter(State::Standby);
                self.note(DecisionKind::StoodDown, "no revision would do better than the parent");
            }
        } else if !self.is_starting(parent) && self.has_waited_for_a_start(parent) {
            self.memory.stint.tries.false_start = true;
            self.step_back_in("the parent has not started, or not stayed up");
        }
    }

    /// Whether a main container is there, none waits to be restarted, and the rest can follow.
    fn is_starting(&self, parent: &ParentCopy<'a>) -> bool {
        let copy = &parent.copy;
        let states: Vec<_> = copy.states(ContainerKind::Main).collect();
        let is_stuck = matches!(parent.hold_up, Some(HoldUp::Stuck(_)))
            || copy.shape.images().any(|image| self.observed.images.get(image) == Some(&false));
        states.iter().any(Option::is_some)
            && states.iter().all(|state| match state {
                Some(state) => matches!(state, ContainerState::Created | ContainerState::Running),
                None => !is_stuck,
            })
    }

    fn has_waited_for_a_start(&self, parent: &ParentCopy<'a>) -> bool {
        let mut containers = parent.copy.pod.iter().flat_map(|pod| &pod.containers);
        let is_new_pod = containers.all(|container| container.attempt == 0);
        let tries = &self.memory.stint.tries;
        match tries.last_loss.filter(|loss| *loss > self.memory.since) {
            Some(loss) => !is_new_pod || self.now.instant - loss >= SECOND_TRY,
            None if tries.foretold => self.time_in_state() >= FORETOLD_TRY,
            None => self.time_in_state() >= FALSE_START,
        }
    }

    fn step_back_in(&mut self, why: &str) {
        if !self.stand_in(why) {
            self.enter(State::Standby);
        }
    }

    /// Returns whether the parent's crash has been acted on.
    fn judge_exit(&mut self, parent: &ParentCopy<'a>) -> bool {
        let crash = self.crash(&parent.copy);
        // An apiserver that has already failed is not worth another outage to make sure. A count
        // of its tries would not do: the lock changes hands just then, and the count is lost.
        let entry = parent.revision().and_then(|revision| self.record.revision(revision));
        let is_suspect = self.record.role.is_apiserver()
            && entry.is_some_and(|entry| entry.failure.is_some())
            && parent.copy.crashed.is_some_and(|(container, _)| container.attempt > 0);
        let sat_out = self.record.role.is_apiserver() && self.record.state.active().is_some();
        let tries = &mut self.memory.stint.tries;
        (tries.last_loss, tries.foretold) = (Some(self.now.instant), false);
        match crash {
            Some(Crash::Own(why)) => self.fall_back(parent, &why),
            // Only a checkpoint that works can be said to have won.
            Some(Crash::LostRace) if !self.memory.stint.struggling => {
                tries.lost_races = tries.lost_races.saturating_add(1);
                if tries.lost_races == 1
                    && !sat_out
                    && is_first_try_since_boot(parent)
                    && let Some((container, _)) = parent.copy.crashed
                {
                    self.grant_second_try(parent, container);
                    return true;
                }
                (is_suspect || tries.lost_races >= MOST_LOST_RACES)
                    && self.judged_for().is_some()
                    && self.fall_back(parent, "it exited at every one of its tries")
            }
            _ => false,
        }
    }

    /// At boot all parents start at once and starve the checkpoints, which request no CPU and so
    /// cannot free their ports in time. Without its exit to see, the kubelet does not back off.
    fn grant_second_try(&mut self, parent: &ParentCopy<'a>, container: &Container) {
        self.enter(State::HandingOver);
        self.memory.stint.tries.last_loss = None;
        self.act(Action::ForgetExits { pod: parent.uid.clone(), name: container.name.clone() });
        let why = format!("pod {} lost the race for its port, and tries again", parent.known.name);
        self.note(DecisionKind::HandingOver, why);
    }

    /// Returns whether there is anything to fall back to.
    pub(super) fn fall_back(&mut self, parent: &ParentCopy<'a>, why: &str) -> bool {
        let stint = &self.memory.stint;
        let failed = parent.revision();
        let is_proven = failed.is_some_and(|revision| self.record.is_good(revision));
        // With nothing seen to work, a proven revision is more likely a victim than a cause.
        let is_hopeless = stint.served.is_none() && is_proven;
        let is_futile = is_hopeless || (stint.struggling && !self.record.role.is_essential());
        if is_futile || self.why_held_back().is_some() {
            return false;
        }
        let Some(revision) = self.way_back_from(failed) else { return false };
        if let Some(failed) = failed.filter(|failed| **failed != revision) {
            self.fail(failed, why, false);
        }
        let why =
            format!("pod {} failed, so revision {revision} stands in: {why}", parent.known.name);
        self.note(DecisionKind::FellBack, why);
        let from = parent.known.revision.clone();
        self.enter(State::FellBack {
            revision: revision.clone(),
            parent: parent.uid.clone(),
            from,
        });
        self.clear_the_way(parent, &revision);
        true
    }
}

/// Whether it has run before, and its sandbox is new, as after a reboot. Only a new sandbox is sure
/// to make the kubelet look at the pod again soon, and a new pod has a second try anyway.
fn is_first_try_since_boot(parent: &ParentCopy<'_>) -> bool {
    let Some(pod) = parent.copy.pod else { return false };
    let mut mains = parent.copy.shape.of_kind(ContainerKind::Main);
    match mains.find_map(|main| pod.container(&main.name)) {
        Some(container) => {
            let delay = container.created.duration_since(pod.created).unsigned_abs();
            container.attempt > 0 && delay < FALSE_START
        }
        None => parent.known.run.as_ref().is_some_and(|run| run.sandbox != pod.sandbox),
    }
}
