//! The address of the one broker that clients see.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

/// A host's name or address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// The host and the port.
    pub fn parts(&self) -> (&str, u16) {
        (&self.host, self.port)
    }

    /// Where a client has connected: the name that it gave TLS, or else the socket's own address.
    pub(crate) fn reached(own: SocketAddr, server_name: Option<String>) -> Self {
        Self {
            host: server_name.unwrap_or_else(|| own.ip().to_canonical().to_string()),
            port: own.port(),
        }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "it must be HOST:PORT, such as kafka.example.com:9092 or [2001:db8::1]:9092";
        let (host, port) = match text.parse::<SocketAddr>() {
            Ok(address) => (address.ip().to_string(), address.port()),
            Err(_) => {
                let (host, port) = text.split_once(':').ok_or(FORM)?;
                let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
                ((1..=253).contains(&host.len()) && host.bytes().all(is_plain))
                    .then_some(())
                    .ok_or(FORM)?;
                (host.to_owned(), port.parse().map_err(|_| FORM)?)
            }
        };
        match port == 0 || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            true => Err("clients cannot connect to a wildcard address, or to port 0"),
            false => Ok(Self { host, port }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_one_that_a_client_can_connect_to() {
        let host = |text: &str| text.parse().ok().map(|address: Address| address.host);
        assert_eq!(
            ["a.example:1", "[::1]:1"].map(host),
            [Some("a.example".into()), Some("::1".into())]
        );
        for wrong in [
            "a",
            ":1",
            "a:0",
            "0.0.0.0:1",
            "[::]:1",
            "::1:1",
            "kafka://a:1",
            "a:65536",
        ] {
            assert_eq!(host(wrong), None, "{wrong}");
        }
    }
}
