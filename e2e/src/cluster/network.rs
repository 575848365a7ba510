//! One switch, in the sandbox's own network namespace. It has no link to the machine's network.

use anyhow::Result;

use super::Node;
use crate::shell::Run;
use crate::wait;

/// Where an external etcd and the load balancer listen.
pub(super) const SWITCH: &str = "192.0.2.1";

pub(super) const SERVICES: &str = "198.51.100.0/24";
/// The `kubernetes` Service.
pub(crate) const API_SERVICE: &str = "198.51.100.1";

/// A node's usual address, and its spare one.
pub(super) fn addresses(number: u8) -> [String; 2] {
    [10, 20].map(|base| format!("192.0.2.{}", base + number))
}

pub(super) fn pods(number: u8) -> String {
    format!("203.0.113.{}/26", number * 64)
}

/// Only a load uses these.
const SWITCH_V6: &str = "2001:db8::1";
pub(super) const FIRST_NODE_V6: &str = "2001:db8::11";

pub(crate) fn create_switch() -> Result<()> {
    ip(&format!(
        "link set lo up
         link add switch address 02:00:00:00:00:ff type bridge
         address add {SWITCH}/24 dev switch
         address add {SWITCH_V6}/64 dev switch nodad
         link set switch up"
    ))
}

impl Node {
    /// Cuts the node off from the other nodes, from etcd and from the scenario's kubectl.
    pub(crate) fn partition(&self) -> Result<()> {
        wait::note(format!("{} is partitioned", self.name));
        ip(&format!("link set {} nomaster", self.name))
    }

    pub(crate) fn rejoin(&self) -> Result<()> {
        wait::note(format!("{} rejoins", self.name));
        ip(&format!("link set {} master switch", self.name))
    }

    /// The hardware address stays over a reboot, or the neighbours' caches would delay it.
    pub(super) fn plug_in(&self, init: u32) -> Result<()> {
        let Self { name, number, .. } = self;
        ip(&format!(
            "link add {name} type veth peer name eth0 address 02:00:00:00:00:{number:02} netns {init}
             link set {name} master switch up
             neighbour flush dev switch"
        ))
    }

    pub(super) fn unplug(&self) -> Result<()> {
        ip(&format!("link delete {}", self.name))
    }
}

fn ip(commands: &str) -> Result<()> {
    cmd!("ip", "-batch", "-").feed(&format!("{commands}\n")).map(drop)
}
