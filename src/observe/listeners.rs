//! The sockets that listen on the node's ports, and how a probe picks one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};

use crate::model::{ProbedListener, Socket};

/// A probe of listener N has a hop limit of this plus N, which works with any address. No other
/// client's packet has one: it would have begun at 255, and come through 80 routers.
pub(crate) const PROBE_HOP_LIMIT: u32 = 160;
pub(crate) const MOST_LISTENERS: u32 = 16;

const LISTEN: &str = "0A";

pub(crate) type Listeners = BTreeMap<Socket, SocketAddr>;

/// Of the daemon's network namespace, on any port.
pub(crate) fn all() -> io::Result<Listeners> {
    let mut listeners = Listeners::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let file = match File::open(table) {
            Err(error) if error.kind() == ErrorKind::NotFound && table.ends_with('6') => continue,
            file => file?,
        };
        // Listeners come first, and a busy node has very many connections after them.
        for line in BufReader::new(file).lines().skip(1) {
            let Some((socket, address)) = listener(&line?) else { break };
            listeners.insert(socket, address);
        }
    }
    Ok(listeners)
}

pub(crate) fn on_port(listeners: &Listeners, port: u16) -> BTreeSet<Socket> {
    listeners.iter().filter(|(_, at)| at.port() == port).map(|(socket, _)| *socket).collect()
}

/// Where a port is listened on, if at all.
pub(crate) fn address_of(listeners: &Listeners, port: u16) -> anyhow::Result<Option<SocketAddr>> {
    let mut addresses = listeners.values().filter(|address| address.port() == port);
    let first = addresses.next().copied();
    anyhow::ensure!(
        addresses.all(|address| Some(*address) == first),
        "port {port} has listeners on different addresses"
    );
    Ok(first)
}

/// An address is written as 32-bit words, each in the machine's byte order.
pub(crate) fn listener(line: &str) -> Option<(Socket, SocketAddr)> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = fields[..] else { return None };
    let (address, port) = local.split_once(':')?;
    let word = |at| u32::from_str_radix(address.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = <[u8; 4]>::try_from(bytes.as_slice())
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes.as_slice()).map(IpAddr::from));
    Some((inode.parse().ok()?, (address.ok()?, u16::from_str_radix(port, 16).ok()?).into()))
}

/// Whether its index still means what it did.
pub(super) fn is_current(listener: &ProbedListener) -> bool {
    all().is_ok_and(|all| on_port(&all, listener.port) == listener.sockets)
}

/// To the listener of this index, or else as any client would.
pub(crate) async fn connect(address: SocketAddr, index: Option<usize>) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if let Some(index) = index {
        let index = u32::try_from(index).ok().filter(|index| *index < MOST_LISTENERS);
        let limit = PROBE_HOP_LIMIT + index.ok_or(ErrorKind::InvalidInput)?;
        let options = SockRef::from(&socket);
        if address.is_ipv4() {
            options.set_ttl_v4(limit)
        } else {
            options.set_unicast_hops_v6(limit)
        }?;
    }
    socket.set_nodelay(true)?;
    socket.connect(address).await
}
