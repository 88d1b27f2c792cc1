//! Everything before a client has a link: `INFO`, TLS and `CONNECT`.
//!
//! Only `CONNECT` carries the token. A cookie could be ridden by a hostile page, and a URL is logged.

use std::io;
use std::net::SocketAddr;

use buslane_gateway::Refusal;
use buslane_gateway::link::{API_LEVEL, LinkOptions, Receiver, Sender, Session};
use buslane_wire::protocol::{Connect, Info, OK, Violation};
use bytes::{BufMut, BytesMut};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use crate::{Endpoint, Transport};

/// The NATS release whose behaviour is offered. Clients switch features on by it.
const NATS_VERSION: &str = "2.11.0";
/// A token may be 32 KiB.
const LONGEST_CONNECT: usize = 40 * 1024;
const VERB: &[u8] = b"CONNECT";

#[derive(Clone, Copy)]
pub(crate) enum Security<'a> {
    None,
    AfterInfo(&'a TlsAcceptor),
    First(&'a TlsAcceptor),
}

/// What one client is told about the server. It shows no other instance and no address of this one.
pub(crate) struct Greeting<'a> {
    endpoint: &'a Endpoint,
    security: Security<'a>,
    addresses: (SocketAddr, SocketAddr),
    client_id: u32,
    pub(crate) max_payload: usize,
}

/// A client that is logged in.
pub(crate) struct Client {
    pub(crate) link: (Session, Sender, Receiver),
    pub(crate) is_verbose: bool,
    pub(crate) wants_headers: bool,
}

impl<'a> Greeting<'a> {
    pub(crate) fn new(
        endpoint: &'a Endpoint,
        addresses: (SocketAddr, SocketAddr),
        security: Security<'a>,
    ) -> Self {
        Self {
            endpoint,
            security,
            addresses,
            client_id: fastrand::u32(1..1 << 31),
            max_payload: endpoint.gateway.max_link_payload(),
        }
    }

    /// `is_stopping` is NATS's lame duck mode.
    pub(crate) fn info(&self, is_stopping: bool) -> Vec<u8> {
        #[derive(Serialize)]
        struct Announcement {
            #[serde(flatten)]
            info: Info,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            ldm: bool,
        }
        let info = Info {
            server_id: self.endpoint.server_id.clone(),
            server_name: "buslane".to_owned(),
            version: NATS_VERSION.to_owned(),
            go: "none".to_owned(),
            host: "0.0.0.0".to_owned(),
            port: self.addresses.0.port(),
            proto: 1,
            headers: true,
            max_payload: self.max_payload,
            jetstream: true,
            client_id: self.client_id.into(),
            client_ip: self.addresses.1.ip().to_canonical().to_string(),
            api_lvl: API_LEVEL,
            auth_required: true,
            tls_required: !matches!(self.security, Security::None),
        };
        let json = serde_json::to_string(&Announcement {
            info,
            ldm: is_stopping,
        });
        format!("INFO {}\r\n", json.unwrap_or_default()).into_bytes()
    }

    pub(crate) async fn send(
        &self,
        mut transport: Box<dyn Transport>,
    ) -> io::Result<Box<dyn Transport>> {
        if let Security::First(tls) = self.security {
            transport = Box::new(tls.accept(transport).await?);
        }
        say(&mut transport, &self.info(false)).await?;
        if let Security::AfterInfo(tls) = self.security {
            transport = Box::new(tls.accept(transport).await?);
        }
        Ok(transport)
    }

    /// What follows the `CONNECT` stays in `buffer`. An error without a violation is not explained
    /// to the client, which then tries again.
    pub(crate) async fn log_in(
        &self,
        transport: &mut Box<dyn Transport>,
        buffer: &mut BytesMut,
    ) -> Result<Client, Option<Violation>> {
        let line = read_connect(transport, buffer).await?;
        let connect: Connect =
            serde_json::from_slice(&line[VERB.len()..]).map_err(|_| Violation::Authorization)?;
        let (wants_headers, mut options) =
            (connect.headers.unwrap_or(false), LinkOptions::default());
        options.echo = connect.echo.unwrap_or(true);
        options.no_responders = connect.no_responders.unwrap_or(false);
        let token = (connect.auth_token.filter(|token| !token.is_empty())).or(connect.pass);
        let opened = self
            .endpoint
            .gateway
            .open_link(token.as_deref().unwrap_or(""), options)
            .await;
        let link = opened.map_err(|refusal| {
            tracing::debug!(%refusal, "a NATS client is refused");
            match refusal {
                Refusal::Unauthenticated(_) | Refusal::Forbidden(_) => {
                    Some(Violation::Authorization)
                }
                Refusal::OverQuota { .. } => Some(Violation::AccountConnections),
                _ => None,
            }
        })?;
        if !matches!(connect.protocol, None | Some(0 | 1)) {
            return Err(Some(Violation::ClientProtocol));
        } else if options.no_responders && !wants_headers {
            return Err(Some(Violation::NoRespondersWithoutHeaders));
        }
        // The default suits a person typing into a terminal.
        let is_verbose = connect.verbose.unwrap_or(true);
        if is_verbose {
            say(transport, OK).await.map_err(|_| None)?;
        }
        Ok(Client {
            link,
            is_verbose,
            wants_headers,
        })
    }
}

/// On a WebSocket this is a frame of its own, as nats-py expects of each answer during the login.
pub(crate) async fn say(transport: &mut Box<dyn Transport>, line: &[u8]) -> io::Result<()> {
    transport.write_all(line).await?;
    transport.flush().await
}

async fn read_connect(
    transport: &mut Box<dyn Transport>,
    buffer: &mut BytesMut,
) -> Result<BytesMut, Option<Violation>> {
    let mut searched = 0;
    loop {
        let begun = buffer.len().min(VERB.len());
        if !buffer[..begun].eq_ignore_ascii_case(&VERB[..begun]) {
            return Err(Some(Violation::Authorization));
        } else if let Some(end) = buffer[searched..].iter().position(|byte| *byte == b'\n') {
            let line = buffer.split_to(searched + end + 1);
            *buffer = BytesMut::from(&buffer[..]);
            return Ok(line);
        } else if buffer.len() >= LONGEST_CONNECT {
            return Err(Some(Violation::ControlLine));
        }
        searched = buffer.len();
        buffer.reserve(1024);
        if let Ok(0) | Err(_) = transport
            .read_buf(&mut buffer.limit(LONGEST_CONNECT - searched))
            .await
        {
            return Err(None);
        }
    }
}
