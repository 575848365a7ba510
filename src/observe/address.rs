//! This node's own addresses.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use nix::ifaddrs::getifaddrs;

/// The address that was last heard if the node still has it, or else the kubelet's own default.
pub(crate) fn current(last_heard: Option<IpAddr>) -> Option<IpAddr> {
    last_heard.filter(|address| is_local(*address)).or_else(of_default_route)
}

/// By its interfaces. That an address can be bound shows nothing: keepalived sets `ip_nonlocal_bind`.
pub(crate) fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || is_assigned(address)
}

pub(crate) fn is_assigned(address: IpAddr) -> bool {
    let assigned = getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    let mut assigned = assigned.filter_map(|socket| {
        let v4 = socket.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        v4.or(socket.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    assigned.any(|own| own == address)
}

/// Connecting a UDP socket chooses a route, and sends nothing.
fn of_default_route() -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((Ipv4Addr::new(192, 0, 2, 1), 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_not_local_because_it_can_be_bound() {
        // A multicast address can be bound with no setting changed.
        let bindable = IpAddr::from([224, 0, 0, 1]);
        assert!(UdpSocket::bind((bindable, 0)).is_ok() && !is_local(bindable));
        assert!(is_local([127, 0, 0, 2].into()) && of_default_route().is_none_or(is_local));
    }
}
