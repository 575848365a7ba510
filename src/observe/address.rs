//! This node's own addresses.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

/// The address that was last heard if the node still has it, or else the kubelet's own default.
pub(crate) fn current(last_heard: Option<IpAddr>) -> Option<IpAddr> {
    last_heard.filter(|address| is_local(*address)).or_else(of_default_route)
}

/// Only an address of this node can be bound. Nothing is sent.
pub(crate) fn is_local(address: IpAddr) -> bool {
    !address.is_unspecified() && UdpSocket::bind((address, 0)).is_ok()
}

/// Connecting a UDP socket chooses a route, and sends nothing.
fn of_default_route() -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((Ipv4Addr::new(192, 0, 2, 1), 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
