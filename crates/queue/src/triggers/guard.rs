//! Which addresses a tenant may have this server call: public ones, and those that the operator
//! allows, but never the server's own.
//!
//! Invariant: a name is resolved once for a connection, and only the addresses that passed are
//! dialled. A name that changes its answer after a check therefore gains nothing.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::str::FromStr;

use buslane_bus::Org;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use parking_lot::RwLock;
use url::{Host, Url};

use crate::error::Error;

const MAX_URL_BYTES: usize = 2048;
/// How many of a name's addresses are tried.
const MAX_ADDRESSES: usize = 8;
const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

const SPECIAL_V4: [Ipv4Net; 15] = [
    v4([0, 0, 0, 0], 8),        // "this network"
    v4([10, 0, 0, 0], 8),       // private
    v4([100, 64, 0, 0], 10),    // carrier-grade NAT
    v4([127, 0, 0, 0], 8),      // loopback
    v4([168, 63, 129, 16], 32), // Azure's channel to the host machine
    v4([169, 254, 0, 0], 16),   // link-local, with the clouds' metadata services
    v4([172, 16, 0, 0], 12),    // private
    v4([192, 0, 0, 0], 24),     // protocol assignments
    v4([192, 0, 2, 0], 24),     // documentation
    v4([192, 88, 99, 0], 24),   // 6to4 relays
    v4([192, 168, 0, 0], 16),   // private
    v4([198, 18, 0, 0], 15),    // benchmarking
    v4([198, 51, 100, 0], 24),  // documentation
    v4([203, 0, 113, 0], 24),   // documentation
    v4([224, 0, 0, 0], 3),      // multicast, reserved and broadcast
];
const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const SPECIAL_V6: [Ipv6Net; 4] = [
    v6(0x2001, 0, 23),     // protocol assignments, with Teredo
    v6(0x2001, 0xdb8, 32), // documentation
    v6(0x2002, 0, 16),     // 6to4
    v6(0x3fff, 0, 20),     // documentation
];
/// A gateway turns these into the IPv4 address in their last four bytes.
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(first: u16, second: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), prefix)
}

/// A range of addresses in CIDR notation, or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(IpNet);

impl FromStr for Network {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let one = |_| text.parse().map(|ip: IpAddr| ip.to_canonical().into());
        let rule = |_| Error::invalid("expected an address or a range such as 10.1.0.0/16");
        text.parse().or_else(one).map(Self).map_err(rule)
    }
}

/// Lets triggers call a range of addresses that are not public.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    network: Network,
    orgs: Option<Vec<Org>>,
}

impl Allowance {
    /// For the triggers of every org.
    pub fn for_all(network: Network) -> Self {
        Self {
            network,
            orgs: None,
        }
    }

    /// For the triggers of these orgs only.
    pub fn for_orgs(network: Network, orgs: Vec<Org>) -> Self {
        Self {
            network,
            orgs: Some(orgs),
        }
    }

    fn covers(&self, org: &Org, ip: IpAddr) -> bool {
        self.network.0.contains(&ip) && self.orgs.as_ref().is_none_or(|orgs| orgs.contains(org))
    }
}

/// Why a URL leads to nothing that may be dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unreachable {
    Forbidden,
    Unresolved,
}

/// One text for every cause, which tells a tenant nothing about the operator's network.
pub(super) const FORBIDDEN: &str = "the target's address is not allowed: it must be public or \
    covered by the operator's --allow-target, and not one of buslane's own";

pub(super) struct Guard {
    pub(super) allowed: RwLock<Vec<Allowance>>,
    own: Vec<SocketAddr>,
    is_of_this_machine: fn(IpAddr) -> bool,
}

impl Guard {
    pub(super) fn new(allowed: Vec<Allowance>, own: Vec<SocketAddr>) -> Self {
        Self {
            allowed: allowed.into(),
            own,
            is_of_this_machine: can_bind,
        }
    }

    pub(super) fn permits(&self, org: &Org, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let is_allowed = || self.allowed.read().iter().any(|rule| rule.covers(org, ip));
        // Dialling the unspecified address reaches this machine.
        !ip.is_unspecified()
            && !ip.is_multicast()
            && (is_public(ip) || is_allowed())
            && !self.is_own(ip, address.port())
    }

    fn is_own(&self, ip: IpAddr, port: u16) -> bool {
        let listeners = self.own.iter().filter(|own| own.port() == port);
        listeners.map(|own| own.ip().to_canonical()).any(|own| {
            own == ip
                || (ip.is_loopback() && (own.is_loopback() || own.is_unspecified()))
                || (own.is_unspecified() && (self.is_of_this_machine)(ip))
        })
    }

    /// Whether a URL is known to be forbidden without asking a resolver.
    pub(super) fn plainly_forbids(&self, org: &Org, url: &Url) -> bool {
        evident_addresses(url).is_some_and(|ips| self.sift(org, url, ips).is_err())
    }

    /// The addresses of a URL that `org` may dial: at least one.
    pub(super) async fn addresses<Lookup: Future<Output = io::Result<Vec<IpAddr>>>>(
        &self,
        org: &Org,
        url: &Url,
        resolve: impl FnOnce(String) -> Lookup,
    ) -> Result<Vec<SocketAddr>, Unreachable> {
        let ips = match evident_addresses(url) {
            Some(ips) => ips,
            None => {
                let name = url.host_str().unwrap_or_default().to_owned();
                let found = resolve(name).await.ok().filter(|ips| !ips.is_empty());
                found.ok_or(Unreachable::Unresolved)?
            }
        };
        self.sift(org, url, ips)
    }

    fn sift(&self, org: &Org, url: &Url, ips: Vec<IpAddr>) -> Result<Vec<SocketAddr>, Unreachable> {
        let port = url.port_or_known_default().ok_or(Unreachable::Forbidden)?;
        let permitted: Vec<_> = ips
            .into_iter()
            .map(|ip| SocketAddr::new(ip.to_canonical(), port))
            .filter(|address| self.permits(org, *address))
            .take(MAX_ADDRESSES)
            .collect();
        match permitted.is_empty() {
            true => Err(Unreachable::Forbidden),
            false => Ok(permitted),
        }
    }
}

/// Checks the form of a target's URL. The refusal does not quote it, since it may hold a secret.
pub(super) fn parse_url(text: &str) -> Result<Url, Error> {
    let refuse = |rule: &str| Err(Error::invalid(format!("target.url {rule}")));
    let url = match Url::parse(text) {
        Ok(url) => url,
        Err(error) => return refuse(&format!("is not a URL: {error}")),
    };
    if !matches!(url.scheme(), "http" | "https") {
        refuse("must start with http:// or https://")
    } else if text.len().max(url.as_str().len()) > MAX_URL_BYTES {
        refuse(&format!("is longer than {MAX_URL_BYTES} bytes"))
    } else if text.contains(char::is_control) {
        refuse("must hold no control characters")
    } else if !url.username().is_empty() || url.password().is_some() {
        refuse("must hold no user or password; use headers or apiKey, which are never shown")
    } else if url.port() == Some(0) {
        refuse("must not have port 0")
    } else {
        Ok(url)
    }
}

/// The addresses that a URL stands for by itself. `None` needs a resolver.
fn evident_addresses(url: &Url) -> Option<Vec<IpAddr>> {
    match url.host() {
        Some(Host::Ipv4(ip)) => Some(vec![ip.into()]),
        Some(Host::Ipv6(ip)) => Some(vec![ip.into()]),
        Some(Host::Domain(name)) => {
            let top_level = name.trim_end_matches('.').rsplit('.').next();
            (top_level == Some("localhost")).then(|| LOOPBACK.to_vec())
        }
        None => Some(Vec::new()),
    }
}

fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !SPECIAL_V4.iter().any(|range| range.contains(&ip)),
        IpAddr::V6(ip) if NAT64.contains(&ip) => {
            let [.., a, b, c, d] = ip.octets();
            is_public(Ipv4Addr::new(a, b, c, d).into())
        }
        IpAddr::V6(ip) => {
            GLOBAL_V6.contains(&ip) && !SPECIAL_V6.iter().any(|range| range.contains(&ip))
        }
    }
}

/// Only this machine's addresses can be bound, and binding sends nothing. In doubt, it is ours.
fn can_bind(ip: IpAddr) -> bool {
    !UdpSocket::bind((ip, 0)).is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

#[cfg(test)]
mod tests;
