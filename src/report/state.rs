//! What the daemon last said of itself, for the health routes and the metrics to read.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::NodeStatus;
use crate::model::DecisionKind;

/// Far longer than a pass whose every call to the runtime times out.
const STUCK_AFTER: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(super) struct DaemonState {
    pub(super) phase: Phase,
    pub(super) decisions: BTreeMap<DecisionKind, u64>,
}

#[derive(Default)]
pub(super) enum Phase {
    /// The runtime has not answered yet.
    #[default]
    Starting,
    /// Another copy has the lock.
    Waiting,
    Leading(Box<Lead>),
}

/// The leader's last pass.
pub(super) struct Lead {
    pub(super) at: Instant,
    pub(super) status: NodeStatus,
    pub(super) api_answers: bool,
    /// Why it could not do all of its work.
    pub(super) impediment: Option<&'static str>,
}

impl DaemonState {
    pub(super) fn lead(&self) -> Option<&Lead> {
        if let Phase::Leading(lead) = &self.phase { Some(lead) } else { None }
    }

    /// Fails only for what a restart could mend, so never for want of the API or the runtime.
    pub(super) fn liveness(&self) -> Result<(), &'static str> {
        let is_stuck = self.lead().is_some_and(|lead| lead.at.elapsed() >= STUCK_AFTER);
        if is_stuck { Err("the loop is stuck") } else { Ok(()) }
    }

    pub(super) fn readiness(&self) -> Result<(), &'static str> {
        self.liveness()?;
        match &self.phase {
            Phase::Starting => Err("the container runtime has not answered yet"),
            Phase::Waiting => Ok(()),
            Phase::Leading(lead) => lead.impediment.map_or(Ok(()), Err),
        }
    }
}
