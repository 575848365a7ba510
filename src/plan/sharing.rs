//! Gives each copy on a shared port its own listener, so that its health is that very process's.

use std::collections::{BTreeMap, BTreeSet};

use super::copies::Copies;
use super::health::{Health, PodHealth, Share};
use super::listeners::Candidate;
use crate::model::{
    Container, ContainerState, Listener, Observed, PortRecord, ProbeResult, ProbedListener,
};

/// The listener that the last plan had probed for each container.
#[derive(Default)]
pub(super) struct Probed(BTreeMap<String, ProbedListener>);

/// Sets every copy's [`Share`].
pub(super) fn tell_apart(
    copies: &mut Copies<'_>,
    record: &mut PortRecord,
    Probed(last): &mut Probed,
    observed: Observed<'_>,
) {
    let earlier = std::mem::take(last);
    // A copy that does not share keeps the port to itself, but only if it came first.
    let alive = copies.all().filter(|copy| copy.shape.host_network);
    let first =
        alive.filter_map(|copy| Some((container(copy)?.created, copy))).min_by_key(|it| it.0);
    let port = first.and_then(|(_, copy)| copies.steered_port(&copy.shape));
    let Some((port, view)) = port.and_then(|port| observed.ports.get_key_value(&port)) else {
        *record = PortRecord::default();
        return;
    };
    let foreign = copies.foreign.iter().filter_map(|pod| pod.running().next());
    let mut candidates: Vec<_> =
        foreign.map(|it| Candidate { container: &it.id, shares_port: true }).collect();
    // A pod that runs something else still has its probes answered by whoever has the port.
    let is_on_port = |copy: &&mut PodHealth<'_>| {
        copy.shape.host_network && copy.shape.component_port.is_none_or(|(_, it)| it == *port)
    };
    let mut members: Vec<_> = copies
        .all_mut()
        .filter(is_on_port)
        .filter_map(|it| Some((container(it)?.id.as_str(), it)))
        .collect();
    let own = members
        .iter()
        .map(|(container, copy)| Candidate { container, shares_port: copy.shape.shares_port() });
    candidates.extend(own);
    record.follow(&view.sockets, &candidates);

    // Copies that cannot be told apart each probe one of their listeners, and share the results.
    let mut probed = BTreeSet::new();
    for (container, copy) in &mut members {
        let is_own = |listener: &Listener| listener.owners.contains(*container);
        let mut own = record.listeners.iter().enumerate().filter(|(_, it)| is_own(it));
        let listener = own.find(|(index, _)| probed.insert(*index));
        let listener = listener.map(|(index, listener)| ProbedListener {
            port: *port,
            sockets: view.sockets.clone(),
            index,
            socket: listener.socket,
            is_in_doubt: listener.is_in_doubt(),
        });
        last.extend(listener.clone().map(|it| ((*container).to_owned(), it)));
        let listeners = earlier.get(*container).zip(listener.as_ref());
        let has_traded = listeners.is_some_and(|(old, new)| !old.is_same_process(new));
        let result = observed.probes.get(*container).filter(|_| !has_traded);
        copy.share = Some(Share {
            has_clients: record.clients().is_some_and(|(_, listener)| is_own(listener)),
            answers: result.is_some_and(|it| *it != ProbeResult::Fails),
            listener_health: if has_traded { Health::Running } else { copy.health },
            listener,
        });
    }
    let by_listener: Vec<_> = (0..record.listeners.len())
        .map(|index| members.iter().find_map(|(_, copy)| copy.share.as_ref()?.health_of(index)))
        .collect();
    for (container, copy) in members {
        let own = record.listeners.iter().zip(&by_listener);
        let own: Vec<_> = own.filter(|(it, _)| it.owners.contains(container)).collect();
        let all_are = |health| own.iter().all(|(_, it)| **it == Some(health));
        let all_listen = own.iter().all(|(listener, _)| listener.owners.len() <= own.len());
        copy.rejects_credential &= own.len() == 1 && all_listen;
        copy.health = match copy.health {
            Health::Down => Health::Down,
            _ if all_are(Health::Failing) => Health::Failing,
            _ if all_are(Health::Serving) && all_listen => Health::Serving,
            _ => Health::Running,
        };
    }
}

/// The container that would listen, unless it has ended.
fn container<'a>(copy: &PodHealth<'a>) -> Option<&'a Container> {
    let wanted = copy.shape.long_running().min_by_key(|container| !container.is_component)?;
    let container = copy.pod.and_then(|pod| pod.container(&wanted.name))?;
    matches!(container.state, ContainerState::Created | ContainerState::Running)
        .then_some(container)
}
