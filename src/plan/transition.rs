//! The state table. Each arm of [`transition`] is a row of the table in `docs/states.md`, under the
//! same number, and the first that applies is taken.

use std::net::IpAddr;
use std::time::Duration;

use super::active::CheckpointNews;
use super::deadline::{Deadline, Timer};
use super::departure::Departure;
use super::experiment::Need;
use super::memory::Memory;
use super::order::Order;
use super::port::{ParentNews, Sign};
use super::rehearsal::RehearsalNews;
use super::relief::{self, Relief};
use super::state::TimedState::{
    FellBack, HandingOver, Pinned, Reserve, Retiring, Standby, StandingIn,
};
use super::takeover;
use super::watch::News;
use super::workload::Workload;
use crate::model::{Reach, RevisionId};

/// `initialCrashLoopBackOff` in `pkg/kubelet/kubelet.go` is 10 s, and a start takes a few more.
const ORDINARY_START: Duration = Duration::from_secs(15);
/// An API that answers and has not listed the pods by now is of no more use than one that is away.
const LIST_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_mins(5);

pub(super) enum Transition {
    /// To standby, with what checkpoints have shown forgotten.
    StandDown(String),
    Pin(RevisionId),
    /// To standing in, beside a parent that serves.
    Rehearse(RevisionId),
    /// From there to standby.
    EndRehearsal,
    /// To standing in, without a word: nothing starts or stops.
    Hold(RevisionId),
    StandIn(RevisionId, &'static str),
    /// To another revision. A failed parent stays failed, unless no revision is thought to do better.
    Replace(RevisionId, String),
    /// The active checkpoint starts again as a new pod, with this address if it needs one.
    Restart(Option<IpAddr>, String),
    StepAside(Sign),
    /// To handing over, with the exits of the parent's container of this name removed.
    RemoveExit(String),
    /// To standby, since the parent serves.
    HandOver,
    /// From handing over: to standing in, or with no revision to standby.
    StepBackIn(Option<RevisionId>, &'static str),
    /// To standby, though the parent does not serve.
    LeaveToKubelet,
    FallBack(RevisionId, String),
    /// To standing in, so that the failed parent can try once more.
    Retry(RevisionId),
    /// To retiring or reserve.
    Retire(Departure),
    /// From retiring or reserve to standing in.
    Return(RevisionId, Need),
    Erase(Departure),
}

pub(super) fn transition(
    workload: &Workload<'_>,
    Memory { state, recovery, race, experiment, .. }: &Memory,
    order: Option<&Order<'_>>,
    news: &News,
) -> Option<Transition> {
    use Transition::{
        EndRehearsal, Erase, FallBack, HandOver, Hold, LeaveToKubelet, Pin, Rehearse, RemoveExit,
        Replace, Retire, Retry, Return, StandDown, StandIn, StepAside, StepBackIn,
    };
    let (copies, clock) = (workload.copies, workload.node.clock);
    let (next, departure) = (|| recovery.next(workload), Departure::of(workload));

    #[rustfmt::skip]
    let transition = match (state, order) {
        // 1. Paused with `--stop`, or a static pod has its place.
        (Standby { .. }, Some(Order::Stop(_))) => return None,
        (_, Some(Order::Stop(why))) => StandDown(why.clone()),
        // 2. Pinned.
        (Pinned(active), Some(Order::Pin(pin))) if active.revision == **pin => restart(news)?,
        (_, Some(Order::Pin(pin))) => Pin((*pin).clone()),
        // 3. Paused, or the runtime does not answer. After `resume` a failed parent may try again.
        (FellBack { active, .. }, Some(Order::Hold)) => Hold(active.revision.clone()),
        (_, Some(Order::Hold)) => return None,
        _ if workload.node.observed.runtime.is_none() => return None,
        // 4. It has no pod slot, or another workload has its port.
        (StandingIn(_) | FellBack { .. } | Pinned(_), _)
            if let Some(why) = workload.why_held_back() => StandDown(why),
        // 5. The pin is released, or a rehearsal begins or ends.
        (Pinned(active), _) => StandIn(active.revision.clone(), "the pin was released, so a parent may try"),
        _ if let Some(RehearsalNews::Begins(revision)) = &news.rehearsal => Rehearse(revision.clone()),
        _ if let Some(RehearsalNews::Ends) = news.rehearsal => EndRehearsal,
        _ if workload.record.is_rehearsing() => return None,

        // 6. The parent is gone for good.
        (Standby { .. } | StandingIn(_), _)
            if let Some(departure) = departure
            && (!departure.is_hint() || experiment.may_begin(workload)) => Retire(departure),
        // 7. The parent serves.
        (HandingOver { .. }, _) if has_taken_over(workload) => HandOver,
        // 8. The parent has no sandbox.
        (HandingOver { .. }, _) if copies.parent().is_none_or(|parent| !parent.copy.has_sandbox())
            => StepBackIn(next(), "the parent is not starting after all"),
        // 9. The parent fails.
        (Standby { .. } | StandingIn(_) | HandingOver { .. }, _)
            if let Some(ParentNews::Failed(why) | ParentNews::TimedOut(why)) = &news.parent
            && let Some(revision) = recovery.way_back(workload) => FallBack(revision, why.clone()),
        (HandingOver { .. }, _) if let Some(ParentNews::TimedOut(_)) = news.parent => LeaveToKubelet,
        // 10. No parent runs, or the one that has the clients is about to stop.
        (Standby { vacant, .. }, _) if let Some(Relief { revision, patience }) = relief::of(workload, recovery)
            => clock.has_passed(Deadline::Start, vacant.since(), patience)
                .then_some(StandIn(revision, "the parent that has the clients is deleted"))?,
        (Standby { vacant, .. }, _) if let Some(why) = vacancy(workload, *vacant) => StandIn(next()?, why),
        // 11. The parent has the clients, or is about to start on a port that is not steered.
        (StandingIn(active), _) if active.takeover.is_complete(workload) => StepAside(Sign::HasClients),
        (StandingIn(_) | HandingOver { .. }, _)
            if let Some(ParentNews::LostAtBoot(container)) = &news.parent => RemoveExit(container.clone()),
        (StandingIn(active), _)
            if takeover::parent(workload).is_none()
            && let Some(sign) = race.sign(workload, &active.revision, recovery.suspect) => StepAside(sign),
        // 12. The parent's try does not come, or is lost.
        (HandingOver { since, sign, .. }, _) if race.is_overdue(workload, *sign, *since)
            => StepBackIn(next(), "the parent has not started, or not stayed up"),

        // 13. The failed parent is replaced or changed.
        (FellBack { active, failed }, _)
            if let Some(why) = change(workload, failed) => StandIn(active.revision.clone(), why),
        // 14. The failed parent has not had its retry.
        (FellBack { active, .. }, _)
            if copies.newest_parent().is_some_and(|parent| !parent.known.retried)
            && clock.has_passed(Deadline::Retry, active.since, RETRY_AFTER) => Retry(active.revision.clone()),
        // 15. The checkpoint lacks the node's address, or is in back-off for a cause that has passed.
        (StandingIn(_) | FellBack { .. }, _) if let Some(restart) = restart(news) => restart,
        // 16. The checkpoint fails.
        (StandingIn(active) | FellBack { active, .. }, _)
            if let Some(CheckpointNews::Failed { why, gives_way: true, .. }) = &news.checkpoint
            && let Some(next) = next().filter(|next| *next != active.revision) => Replace(next, why.clone()),
        // 17. The way back does no better, or serves once no revision did.
        (FellBack { active, .. }, _) if let Some(CheckpointNews::Failed { is_way_back: true, .. }) = news.checkpoint
            => StandIn(active.revision.clone(), "it does no better, so the cause lies elsewhere"),
        (FellBack { active, .. }, _) if let Some(CheckpointNews::Recovered) = news.checkpoint
            => StandIn(active.revision.clone(), "whatever kept every revision from serving has passed"),

        // 18. The API is lost, or it does not work elsewhere.
        (Retiring { .. } | Reserve, _)
            if let Some(need) = experiment.need(workload)
            && let Some(revision) = next() => Return(revision, need),
        // 19. The parent is back, or gone in another way.
        (Retiring { .. } | Reserve, _) if departure.is_none() && workload.pod_list().is_some()
            => StandDown("its parent is no longer taken to be gone for good".to_owned()),
        (Retiring { .. } | Reserve, _)
            if let Some(departure) = departure
            && departure.state() != workload.record.state => Retire(departure),
        // 20. The grace period is over.
        (Retiring { .. }, _)
            if let Some(departure) = departure.filter(|_| news.is_confirmed_gone)
            && (!departure.is_hint() || experiment.job.has_worked_elsewhere(workload)) => Erase(departure),

        _ => return None,
    };
    Some(transition)
}

fn restart(news: &News) -> Option<Transition> {
    match news.checkpoint {
        Some(CheckpointNews::NeedsAddress(address)) => Some(Transition::Restart(
            Some(address),
            format!("it is given the node's address, {address}"),
        )),
        Some(CheckpointNews::CanStart(why)) => Some(Transition::Restart(None, why.to_owned())),
        _ => None,
    }
}

/// The parent serves, and its checkpoint cannot be what answers the probe.
fn has_taken_over(workload: &Workload<'_>) -> bool {
    let copies = workload.copies;
    let copy = copies.parent().map(|parent| &parent.copy).filter(|copy| copy.has_sandbox());
    copy.is_some_and(|c| c.serves() && !(c.can_be_answered_for() && copies.a_checkpoint_is_alive()))
}

/// Why the kubelet is no longer waited for, to start a parent.
fn vacancy(workload: &Workload<'_>, vacant: Timer) -> Option<&'static str> {
    let (since, node) = (vacant.since()?, workload.node);
    if node.observed.api == Reach::Away {
        return Some("no parent runs, and the API does not answer");
    }
    if workload.record.role.is_essential() && workload.record.is_deleted() {
        return Some("the parent is deleted and has no successor");
    }
    let patience = if workload.pod_list().is_none() {
        LIST_PATIENCE
    } else if workload.copies.parent().is_some_and(|it| it.copy.runs_init_container()) {
        node.settings.handover_timeout
    } else {
        node.settings.handover_timeout.min(ORDINARY_START)
    };
    let is_overdue = node.clock.has_passed(Deadline::Start, since, patience);
    is_overdue.then_some("the kubelet has not started the parent")
}

/// How the parent differs from the one that failed, by its UID and revision.
fn change(
    workload: &Workload<'_>,
    (uid, from): &(String, Option<RevisionId>),
) -> Option<&'static str> {
    if workload.copies.parent().is_some_and(|it| it.uid != *uid && it.copy.has_clients()) {
        return Some("another parent has the clients");
    }
    match workload.copies.newest_parent().filter(|p| p.uid == *uid && p.known.revision == *from) {
        None => Some("the failed parent has been replaced or changed"),
        Some(parent) => (parent.known.opted_out && !workload.record.role.is_essential())
            .then_some("the parent no longer asks for a checkpoint"),
    }
}
