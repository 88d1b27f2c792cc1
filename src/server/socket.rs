//! Listening sockets and their addresses.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context as _;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::timeout;

/// Enough for all clients to reconnect at once after a restart.
const BACKLOG: u32 = 4096;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// In this module, `prefix` is how the listener's flags start: `--`, `--ops-` or `--bus-`.
pub(super) async fn resolve(prefix: &str, host: &str, port: u16) -> anyhow::Result<SocketAddr> {
    let context = || format!("{prefix}host {host:?} is not an address or a known host name");
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await;
    let mut addresses = found.with_context(context)?.collect::<Vec<_>>();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    addresses.first().copied().with_context(context)
}

/// Where the bus listens, given its URLs as the ready line shows them. Unknown names are left out.
pub(super) async fn bus_addresses(urls: &str) -> Vec<SocketAddr> {
    let look_up = async |url: &str| {
        let address = url.split_once("://").map_or(url, |(_, address)| address);
        let has_port = address.contains(':') && !address.ends_with(']');
        let port = if has_port { "" } else { ":4222" };
        let lookup = tokio::net::lookup_host([address, port].concat());
        timeout(LOOKUP_TIMEOUT, lookup).await.ok()?.ok()
    };
    let mut addresses = Vec::new();
    for url in urls.split(',') {
        addresses.extend(look_up(url).await.into_iter().flatten());
    }
    addresses
}

pub(super) fn listen(prefix: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    bind(address, &format!("{prefix}host, {prefix}port"))
}

/// A further port on the API's host, if its `flag` is set.
pub(super) fn listen_beside(
    api: &TcpListener,
    flag: &str,
    port: Option<u16>,
) -> anyhow::Result<Option<TcpListener>> {
    let mut address = api.local_addr()?;
    let listen = |port| {
        address.set_port(port);
        bind(address, &format!("--host, {flag}"))
    };
    port.map(listen).transpose()
}

fn bind(address: SocketAddr, flags: &str) -> anyhow::Result<TcpListener> {
    let bind = || -> io::Result<TcpListener> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on {address} ({flags})"))
}
