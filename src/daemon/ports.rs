//! Watches the shared ports, and steers each as the plan says.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::reuseport;
use crate::model::{PortView, Steering};
use crate::observe::FaultLog;
use crate::observe::listeners::{self, Listeners};

#[derive(Default)]
pub(super) struct Ports {
    pub(super) views: BTreeMap<u16, PortView>,
    /// What each was last set to.
    steered: BTreeMap<u16, Steering>,
    log: FaultLog,
}

impl Ports {
    /// Returns whether any listener has come or gone.
    pub(super) fn look(&mut self, ports: &BTreeSet<u16>) -> bool {
        let all = if ports.is_empty() { Ok(Listeners::new()) } else { listeners::all() };
        let view = |port| match &all {
            Ok(all) => {
                let sockets = listeners::on_port(all, port);
                // A fault is of these listeners, so it goes with them.
                let same = self.views.get(&port).filter(|it| it.sockets == sockets);
                let fault = same.filter(|_| !sockets.is_empty()).and_then(|it| it.fault.clone());
                let mut addresses = sockets.iter().filter_map(|socket| all.get(socket));
                let has_common_loopback = addresses.any(|it| !reuseport::has_own_loopback(it.ip()));
                PortView { sockets, has_common_loopback, fault }
            }
            Err(error) => {
                let fault = Some(format!("its listeners cannot be read from /proc/net: {error}"));
                PortView { fault, ..PortView::default() }
            }
        };
        let views = ports.iter().map(|port| (*port, view(*port))).collect();
        std::mem::replace(&mut self.views, views) != self.views
    }

    /// Returns whether the plan rests on something that no longer holds.
    pub(super) fn steer(&mut self, wanted: BTreeMap<u16, Steering>) -> bool {
        let mut is_outdated = false;
        self.steered.retain(|port, steered| wanted.get(port) == Some(steered));
        for (port, steering) in wanted {
            if self.steered.contains_key(&port) {
                continue;
            }
            let outcome = steer(port, &steering);
            self.views.entry(port).or_default().fault =
                outcome.as_ref().err().map(|error| format!("{error:#}"));
            let outcome = outcome.with_context(|| format!("cannot steer port {port}"));
            match self.log.check(&port.to_string(), outcome) {
                Some(true) => _ = self.steered.insert(port, steering),
                // The next plan sees the fault, and does not ask again.
                Some(false) | None => is_outdated = true,
            }
        }
        is_outdated
    }
}

/// Does nothing, and returns false, if the listeners have changed since the plan.
fn steer(port: u16, steering: &Steering) -> Result<bool> {
    let all = listeners::all()?;
    if listeners::on_port(&all, port) != steering.sockets {
        return Ok(false);
    }
    let Some(address) = listeners::address_of(&all, port)? else { return Ok(false) };
    let joined = reuseport::steer(address, steering);
    joined.with_context(|| format!("the daemon cannot join its listeners on {address}"))?;
    Ok(true)
}
