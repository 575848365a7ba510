//! All that a leader knows of one workload beyond its record. With a new leader every wait starts again.

use std::time::Instant;

use super::choice::Recovery;
use super::deadline::Timer;
use super::experiment::Experiment;
use super::health::History;
use super::own::Uninstall;
use super::parents::Refreshes;
use super::patience::Patience;
use super::port::Race;
use super::rehearsal::RehearsalWatch;
use super::replacement::Replacement;
use super::sharing::Probed;
use super::state::TimedState;
use super::steering::Steerer;
use super::trial::Trials;
use crate::model::{Problem, State};

pub(super) struct Memory {
    pub(super) state: TimedState,
    pub(super) history: History,
    pub(super) probed: Probed,
    pub(super) refreshes: Refreshes,
    pub(super) trials: Trials,
    pub(super) replacement: Replacement,
    pub(super) recovery: Recovery,
    pub(super) race: Race,
    pub(super) rehearsal: RehearsalWatch,
    pub(super) steerer: Steerer,
    pub(super) patience: Patience,
    pub(super) experiment: Experiment,
    /// While it has a parent on a new Node.
    pub(super) moving: Timer,
    /// Only on the checkpointer's own workload.
    pub(super) uninstall: Uninstall,
    /// Why the last plan's actions failed, or the last try at an erasure.
    pub(super) fault: Option<Problem>,
}

impl Memory {
    pub(super) fn new(state: &State, now: Instant) -> Self {
        Self {
            state: TimedState::of(state, now),
            history: History::default(),
            probed: Probed::default(),
            refreshes: Refreshes::default(),
            trials: Trials::default(),
            replacement: Replacement::default(),
            recovery: Recovery::default(),
            race: Race::default(),
            rehearsal: RehearsalWatch::default(),
            steerer: Steerer::default(),
            patience: Patience::default(),
            experiment: Experiment::new(now),
            moving: Timer::default(),
            uninstall: Uninstall::default(),
            fault: None,
        }
    }

    /// Nothing was seen for a while, so no wait can be said to have run.
    pub(super) fn restart_timers(&mut self, now: Instant) {
        self.state.restart(now);
        self.trials.restart();
        self.rehearsal = RehearsalWatch::default();
        self.replacement.restart();
        self.experiment.restart(now);
    }

    /// A parent serves, or no checkpoint may: what went before no longer counts.
    pub(super) fn end_recovery(&mut self) {
        (self.recovery, self.race) = (Recovery::default(), Race::default());
    }
}
