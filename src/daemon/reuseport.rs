//! Tells the kernel which of a port's listeners gets each new connection.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_B, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_RSH,
    BPF_SUB, BPF_W, SKF_NET_OFF, sock_filter, sock_fprog,
};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};

use crate::model::Steering;
use crate::observe::address::is_assigned;
use crate::observe::listeners::{MOST_LISTENERS, PROBE_HOP_LIMIT};

/// The offsets of two fields in an IP header.
struct Header {
    hop_limit: u32,
    source: u32,
}

const IPV4: Header = Header { hop_limit: 8, source: 12 };
const IPV6: Header = Header { hop_limit: 7, source: 8 };

/// Only a member of the port's group may set its program, which stays when that member leaves.
pub(super) fn steer(address: SocketAddr, steering: &Steering) -> io::Result<()> {
    let mut program = program(loopback_client(address.ip()), steering);
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = sock_fprog { len, filter: program.as_mut_ptr() };

    let member = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    member.set_reuse_address(true)?;
    member.set_reuse_port(true)?;
    // A connection that lands here is then ignored rather than reset, and its client tries again.
    member.set_min_ttl_v4(255)?;
    if address.is_ipv6() {
        member.set_only_v6(false)?;
        member.set_min_hopcount_v6(255)?;
    }
    member.bind(&address.into())?;
    member.listen(0)?;
    Ok(setsockopt(&member, sockopt::AttachReusePortCbpf, &program)?)
}

/// One that listens on every address calls itself from `::1` if the node has that, as few others do.
pub(super) fn has_own_loopback(listening: IpAddr) -> bool {
    listening == Ipv6Addr::UNSPECIFIED && is_assigned(Ipv6Addr::LOCALHOST.into())
}

/// The address from which an apiserver that listens on this one calls itself.
fn loopback_client(listening: IpAddr) -> IpAddr {
    match listening {
        any if has_own_loopback(any) => Ipv6Addr::LOCALHOST.into(),
        any if any.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        one => one.to_canonical(),
    }
}

/// Classic BPF, which returns an index.
fn program(loopback_client: IpAddr, steering: &Steering) -> Vec<sock_filter> {
    let (v4, v6) = match loopback_client {
        IpAddr::V4(address) => (address.octets().to_vec(), Vec::new()),
        IpAddr::V6(address) => (Vec::new(), address.octets().to_vec()),
    };
    let (v4, v6) = (for_family(&IPV4, &v4, steering), for_family(&IPV6, &v6, steering));
    let version =
        [load(BPF_B, 0), step(BPF_ALU | BPF_RSH | BPF_K, 4), unless(BPF_JEQ, 4, v4.len())];
    [&version[..], &v4, &v6].concat()
}

/// `loopback_client` is empty if it is of the other family.
fn for_family(header: &Header, loopback_client: &[u8], steering: &Steering) -> Vec<sock_filter> {
    let choose = |index: usize| step(BPF_RET | BPF_K, index.try_into().unwrap_or(u32::MAX));
    let mut program = vec![
        load(BPF_B, header.hop_limit),
        step(BPF_ALU | BPF_SUB | BPF_K, PROBE_HOP_LIMIT),
        sock_filter { jt: 1, ..step(BPF_JMP | BPF_JGE | BPF_K, MOST_LISTENERS) },
        step(BPF_RET | BPF_A, 0),
    ];
    let (words, _) = loopback_client.as_chunks();
    for (word, (offset, later)) in words.iter().zip((0..).step_by(4).zip((0..words.len()).rev())) {
        let differs = unless(BPF_JEQ, u32::from_be_bytes(*word), 2 * later + 1);
        program.extend([load(BPF_W, header.source + offset), differs]);
    }
    program.extend((!words.is_empty()).then(|| choose(steering.loopback)));
    program.push(choose(steering.clients));
    program
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code.try_into().unwrap_or(u16::MAX), jt: 0, jf: 0, k }
}

fn load(size: u32, offset: u32) -> sock_filter {
    step(BPF_LD | size | BPF_ABS, SKF_NET_OFF.cast_unsigned() + offset)
}

/// Skips some steps unless the comparison holds.
fn unless(comparison: u32, value: u32, skipped: usize) -> sock_filter {
    let jf = skipped.try_into().unwrap_or(u8::MAX);
    sock_filter { jf, ..step(BPF_JMP | comparison | BPF_K, value) }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::{Duration, Instant};

    use super::*;
    use crate::observe::{listeners, task};

    struct Group(Vec<TcpListener>, SocketAddr);

    impl Group {
        fn of_three(address: &str) -> Self {
            let mut group = Self(Vec::new(), (address.parse::<IpAddr>().unwrap(), 0).into());
            for _ in 0..3 {
                let socket = Socket::new(Domain::for_address(group.1), Type::STREAM, None).unwrap();
                socket.set_reuse_port(true).unwrap();
                socket.set_nonblocking(true).unwrap();
                socket.bind(&group.1.into()).unwrap();
                socket.listen(8).unwrap();
                group.1 = socket.local_addr().unwrap().as_socket().unwrap();
                group.0.push(socket.into());
            }
            group
        }

        fn steer(&self, clients: usize, loopback: usize) {
            let all = listeners::all().unwrap();
            let sockets = listeners::on_port(&all, self.1.port());
            assert_eq!(sockets.iter().filter(|it| all[it] == self.1).count(), self.0.len());
            steer(self.1, &Steering { sockets, clients, loopback }).unwrap();
        }

        /// Which listener gets every one of many connections.
        fn reached(&self, address: &str, probed: Option<usize>) -> usize {
            let address = (address.parse::<IpAddr>().unwrap(), self.1.port()).into();
            let once = |_| {
                let connect = async { Ok(listeners::connect(address, probed).await?) };
                let (_stream, start) = (task::block_on(connect).unwrap(), Instant::now());
                loop {
                    assert!(start.elapsed() < Duration::from_mins(1), "no listener has it");
                    if let Some(index) = self.0.iter().position(|it| it.accept().is_ok()) {
                        return index;
                    }
                }
            };
            let reached: Vec<usize> = (0..20).map(once).collect();
            assert_eq!(reached, [reached[0]; 20]);
            reached[0]
        }
    }

    #[test]
    fn on_every_address_only_the_ipv6_loopback_is_taken_for_the_apiservers_own() {
        let group = Group::of_three("::");
        group.steer(1, 2);
        assert_eq!((group.reached("127.0.0.1", None), group.reached("::1", None)), (1, 2));
        for (address, index) in [("127.0.0.1", 0), ("127.0.0.1", 2), ("::1", 0), ("::1", 1)] {
            assert_eq!(group.reached(address, Some(index)), index);
        }
    }

    #[test]
    fn on_one_address_the_apiservers_own_connections_come_from_that_address() {
        // A connection to 127.0.0.2 comes from 127.0.0.1.
        for (address, expected) in [("127.0.0.1", 2), ("::1", 2), ("127.0.0.2", 1)] {
            let group = Group::of_three(address);
            group.steer(1, 2);
            assert_eq!(group.reached(address, None), expected, "{address}");
            assert_eq!(group.reached(address, Some(0)), 0, "{address}");
        }
    }

    #[test]
    fn when_a_listener_closes_the_last_takes_its_index() {
        let mut group = Group::of_three("127.0.0.2");
        group.steer(0, 0);
        drop(group.0.swap_remove(0));
        assert_eq!([0, 1].map(|index| group.reached("127.0.0.2", Some(index))), [0, 1]);
    }

    #[test]
    fn a_port_that_is_not_shared_is_refused() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let steering = Steering { sockets: [].into(), clients: 0, loopback: 0 };
        let error = steer(listener.local_addr().unwrap(), &steering).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
    }
}
