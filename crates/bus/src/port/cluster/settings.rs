//! The one bus address, its credentials, and what a server behind it must offer.

use std::fmt;
use std::path::PathBuf;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::DialError;

const DEFAULT_URL: &str = "nats://127.0.0.1:4222";
const OLDEST_VERSION: (u32, u32) = (2, 11);
/// Below this, the largest header block and API request would not fit.
const LEAST_MAX_PAYLOAD: usize = 128 * 1024;

/// How to reach a bus in another process.
#[derive(Clone)]
#[non_exhaustive]
pub struct Cluster {
    /// Seed URLs, separated by commas. One may hold `user:password@` or `token@`, and `tls://`
    /// insists on TLS.
    pub urls: String,
    /// Used in place of any credentials in the URLs.
    pub credentials: Option<Credentials>,
    /// PEM certificates to trust in place of the system's. Setting it insists on TLS.
    pub ca_file: Option<PathBuf>,
    /// The PEM files of a client certificate and of its key. Setting it insists on TLS.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    /// How many servers hold each stream.
    pub replicas: u8,
}

/// What the bus is shown at connect.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credentials {
    /// A shared token.
    Token(String),
    /// A user and a password.
    User {
        /// The user's name.
        name: String,
        /// The user's password.
        password: String,
    },
    /// The text of a NATS `.creds` file.
    File(String),
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Credentials(..)")
    }
}

impl Cluster {
    /// These seeds, with one replica and no other setting.
    pub fn new(urls: impl Into<String>) -> Self {
        Self {
            urls: urls.into(),
            credentials: None,
            ca_file: None,
            client_certificate: None,
            replicas: 1,
        }
    }

    /// The seeds in `BUSLANE_BUS_URL`, or else the broker port of a buslane on this machine.
    pub fn from_env() -> Self {
        let urls = std::env::var_os("BUSLANE_BUS_URL").filter(|urls| !urls.is_empty());
        Self::new(urls.map_or(DEFAULT_URL.into(), |urls| {
            urls.to_string_lossy().into_owned()
        }))
    }

    pub(super) fn seeds(&self) -> Result<Vec<ServerAddr>, DialError> {
        let parse = |(index, url): (usize, &str)| {
            let seed = url.trim().parse::<ServerAddr>().ok();
            // The parser's own error may quote the URL, and with it a password.
            let rule = || format!("seed {} is not like nats://host:4222", index + 1);
            seed.filter(|seed| !seed.is_websocket())
                .ok_or_else(|| DialError::Address(rule()))
        };
        self.urls.split(',').enumerate().map(parse).collect()
    }

    pub(super) fn credentials_for(&self, seeds: &[ServerAddr]) -> Option<Credentials> {
        (self.credentials.clone()).or_else(|| seeds.iter().find_map(credentials_in))
    }

    pub(super) fn options(&self, seeds: &[ServerAddr]) -> Result<ConnectOptions, DialError> {
        let mut options = match self.credentials_for(seeds) {
            None => ConnectOptions::new(),
            Some(Credentials::Token(token)) => ConnectOptions::with_token(token),
            Some(Credentials::User { name, password }) => {
                ConnectOptions::with_user_and_password(name, password)
            }
            Some(Credentials::File(text)) => {
                let clean = text.trim_start_matches('\u{feff}').replace("\r\n", "\n") + "\n";
                ConnectOptions::with_credentials(&clean).map_err(|_| {
                    DialError::Address("the creds file holds no user JWT and seed".into())
                })?
            }
        };
        if let Some(path) = &self.ca_file {
            options = options
                .add_root_certificates(path.clone())
                .require_tls(true);
        }
        if let Some((certificate, key)) = self.client_certificate.clone() {
            options = options
                .add_client_certificate(certificate, key)
                .require_tls(true);
        }
        Ok(options)
    }

    pub(super) fn check(&self, server: &async_nats::ServerInfo) -> Result<(), DialError> {
        let mut numbers = server
            .version
            .split('.')
            .map(|part| part.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let fault = if version < OLDEST_VERSION {
            let (major, minor) = OLDEST_VERSION;
            let found = &server.version;
            format!("it is NATS {found:?}, and {major}.{minor} or later is needed")
        } else if !server.jetstream {
            "JetStream is not enabled on it".to_owned()
        } else if server.max_payload < LEAST_MAX_PAYLOAD {
            let found = server.max_payload;
            format!("its max_payload is {found}, and at least {LEAST_MAX_PAYLOAD} is needed")
        } else if self.replicas > 1 && server.cluster.is_none() {
            format!(
                "it is one server, and cannot hold {} replicas",
                self.replicas
            )
        } else {
            return Ok(());
        };
        Err(DialError::Unsuitable(fault))
    }
}

fn credentials_in(seed: &ServerAddr) -> Option<Credentials> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let name = decode(seed.username()?);
    Some(match seed.password().map(decode) {
        Some(password) => Credentials::User { name, password },
        None => Credentials::Token(name),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(version: &str) -> async_nats::ServerInfo {
        async_nats::ServerInfo {
            version: version.into(),
            jetstream: true,
            max_payload: 1 << 20,
            ..Default::default()
        }
    }

    #[test]
    fn versions_compare_as_numbers() {
        let cluster = Cluster::new(DEFAULT_URL);
        for version in ["2.11.0", "2.15.3", "2.100.0-RC.1", "3.0.0"] {
            assert_eq!(cluster.check(&server(version)), Ok(()), "{version}");
        }
        for version in ["2.9.25", "2.10.29", "1.99.0", ""] {
            assert!(cluster.check(&server(version)).is_err(), "{version}");
        }
    }

    #[test]
    fn credentials_in_a_url_are_decoded() {
        let seeds = Cluster::new("nats://me:p%40ss@a:1, nats://s%2Fcret@b:2,c").seeds();
        let found: Vec<_> = seeds.unwrap().iter().map(credentials_in).collect();
        let (name, password) = ("me".into(), "p@ss".into());
        let token = Credentials::Token("s/cret".into());
        assert_eq!(
            found,
            [
                Some(Credentials::User { name, password }),
                Some(token),
                None
            ]
        );
    }

    #[test]
    fn a_bad_seed_is_named_by_position_and_not_quoted() {
        let error = Cluster::new("nats://a:1,http://me:secret@b")
            .seeds()
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "bad bus address: seed 2 is not like nats://host:4222"
        );
    }
}
