//! A workload's state with its timers, which only the leader has.

use std::time::Instant;

use super::active::Active;
use super::deadline::Timer;
use super::port::Sign;
use crate::model::{RevisionId, State};

pub(super) enum TimedState {
    Standby {
        /// While no parent runs.
        vacant: Timer,
        /// While a parent on trial does not serve.
        unready: Timer,
    },
    StandingIn(Active),
    HandingOver {
        since: Instant,
        sign: Sign,
        unready: Timer,
    },
    FellBack {
        active: Active,
        /// The UID of the parent that failed, and the revision that it had.
        failed: (String, Option<RevisionId>),
    },
    Pinned(Active),
    Retiring {
        /// While the cluster does without the checkpoint.
        stopped: Timer,
    },
    Reserve,
}

impl TimedState {
    /// With every wait at its start.
    pub(super) fn of(state: &State, since: Instant) -> Self {
        let (timer, active) = (Timer::default(), |revision| Active::new(revision, since));
        match state.clone() {
            State::Standby => Self::Standby { vacant: timer, unready: timer },
            State::StandingIn { revision } => Self::StandingIn(active(revision)),
            State::HandingOver => Self::HandingOver { since, sign: Sign::Starting, unready: timer },
            State::FellBack { revision, parent, from } => {
                Self::FellBack { active: active(revision), failed: (parent, from) }
            }
            State::Pinned { revision } => Self::Pinned(active(revision)),
            State::Retiring => Self::Retiring { stopped: timer },
            State::Reserve => Self::Reserve,
        }
    }

    pub(super) fn stored(&self) -> State {
        match self {
            Self::Standby { .. } => State::Standby,
            Self::StandingIn(active) => State::StandingIn { revision: active.revision.clone() },
            Self::HandingOver { .. } => State::HandingOver,
            Self::FellBack { active, failed } => {
                let (parent, from) = failed.clone();
                State::FellBack { revision: active.revision.clone(), parent, from }
            }
            Self::Pinned(active) => State::Pinned { revision: active.revision.clone() },
            Self::Retiring { .. } => State::Retiring,
            Self::Reserve => State::Reserve,
        }
    }

    pub(super) fn active_mut(&mut self) -> Option<&mut Active> {
        match self {
            Self::StandingIn(active) | Self::FellBack { active, .. } | Self::Pinned(active) => {
                Some(active)
            }
            _ => None,
        }
    }

    /// For a time in which nothing was seen.
    pub(super) fn restart(&mut self, now: Instant) {
        match self.active_mut() {
            Some(active) => active.restart(now),
            None => *self = Self::of(&self.stored(), now),
        }
    }
}
