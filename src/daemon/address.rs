//! The node's address, which the API may not know yet.

use std::net::IpAddr;

/// After a reboot onto a new address, a pod's status has the old one until the kubelet reports.
/// If the API server's address is this node's and the reported one is not, that is what happened.
pub(super) fn present(
    reported: IpAddr,
    api_host: Option<&str>,
    is_local: impl Fn(IpAddr) -> bool,
) -> IpAddr {
    let server = api_host.and_then(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
    let server = server.filter(|server| !server.is_loopback() && !server.is_unspecified());
    server.filter(|server| is_local(*server) && !is_local(reported)).unwrap_or(reported)
}

#[cfg(test)]
mod tests {
    use super::present;

    #[test]
    fn only_an_address_that_the_node_has_lost_gives_way_to_the_servers() {
        for (reported, server, expected) in [
            ("192.0.2.11", "192.0.2.21", "192.0.2.21"),
            ("2001:db8::11", "[2001:db8::21]", "2001:db8::21"),
            // A floating address that this node holds, another node, loopback and a name.
            ("192.0.2.21", "192.0.2.100", "192.0.2.21"),
            ("192.0.2.11", "192.0.2.12", "192.0.2.11"),
            ("192.0.2.11", "127.0.0.1", "192.0.2.11"),
            ("192.0.2.11", "api.example", "192.0.2.11"),
        ] {
            let local = ["192.0.2.21", "2001:db8::21", "192.0.2.100", "127.0.0.1"];
            let is_local = |address: std::net::IpAddr| local.contains(&&*address.to_string());
            let found = present(reported.parse().unwrap(), Some(server), is_local);
            assert_eq!(found.to_string(), expected);
        }
    }
}
