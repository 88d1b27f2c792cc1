//! Opening a link's connection, with the TLS and credentials of the shared one.
//!
//! It goes to the shared connection's server where that can be found. A client's subscription is
//! then in force for this instance's HTTP publishes as soon as the client has flushed it.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{ServerAddr, ServerInfo};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use buslane_wire::protocol::ServerOperation;
use bytes::{Buf, BytesMut};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls_platform_verifier::BuilderVerifierExt as _;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Cluster, Credentials};
use crate::link::LinkOptions;

const GREETING_TIMEOUT: Duration = Duration::from_secs(2);

type Failure = Box<dyn Error + Send + Sync>;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<Any: AsyncRead + AsyncWrite + Unpin + Send> Stream for Any {}

pub(super) struct Socket {
    pub(super) stream: Box<dyn Stream>,
    pub(super) unread: BytesMut,
}

/// What the links beside one shared connection have in common.
pub(super) struct Dialer {
    cluster: Cluster,
    servers: Vec<ServerAddr>,
    server_id: String,
    chosen: OnceCell<ServerAddr>,
    tls: OnceCell<TlsConnector>,
}

impl Dialer {
    /// `servers` are those that the shared connection chose from, and `server_id` is its choice.
    pub(super) fn new(cluster: Cluster, servers: Vec<ServerAddr>, server_id: String) -> Self {
        Self {
            cluster,
            servers,
            server_id,
            chosen: OnceCell::new(),
            tls: OnceCell::new(),
        }
    }

    pub(super) async fn connect(&self, options: LinkOptions) -> Result<Socket, Failure> {
        let server = self.chosen.get_or_try_init(|| self.choose()).await?;
        let (mut socket, info) = greet(server).await?;
        let insists = self.cluster.ca_file.is_some() || self.cluster.client_certificate.is_some();
        if insists || server.tls_required() || info.tls_required {
            let tls = self
                .tls
                .get_or_try_init(async || self.tls_connector())
                .await?;
            let name = ServerName::try_from(server.host().to_owned())?;
            socket = Socket {
                stream: Box::new(tls.connect(name, socket.stream).await?),
                unread: BytesMut::new(),
            };
        }
        let mut connect = self.credentials(&info.nonce)?;
        let settings = [
            ("verbose", false),
            ("pedantic", false),
            ("headers", true),
            ("echo", options.echo),
            ("no_responders", options.no_responders),
        ];
        for (name, value) in settings {
            connect[name] = value.into();
        }
        (connect["protocol"], connect["name"]) = (1.into(), "buslane link".into());
        socket
            .stream
            .write_all(format!("CONNECT {connect}\r\nPING\r\n").as_bytes())
            .await?;
        socket.stream.flush().await?;
        socket
            .read(|operation| matches!(operation, ServerOperation::Pong).then_some(()))
            .await?;
        Ok(socket)
    }

    /// Behind a balancer the server may not be found, and then any address that answers will do.
    async fn choose(&self) -> Result<ServerAddr, Failure> {
        let greetings = self
            .servers
            .iter()
            .map(async |server| Ok((server, greet(server).await?.1)));
        let mut greetings = futures_util::stream::FuturesUnordered::from_iter(greetings);
        let mut chosen: Result<_, Failure> = Err("no server is known".into());
        while let Some(greeting) = futures_util::StreamExt::next(&mut greetings).await {
            match greeting {
                Ok((server, info)) if info.server_id == self.server_id => return Ok(server.clone()),
                _ => chosen = chosen.or(greeting.map(|(server, _)| server.clone())),
            }
        }
        chosen
    }

    fn credentials(&self, nonce: &str) -> Result<Value, Failure> {
        Ok(match self.cluster.credentials_for(&self.servers) {
            None => json!({}),
            Some(Credentials::Token(token)) => json!({"auth_token": token}),
            Some(Credentials::User { name, password }) => json!({"user": name, "pass": password}),
            Some(Credentials::File(text)) => {
                // The JWT and then the seed, each on the line after a `-----BEGIN …` line.
                let lines =
                    Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
                let mut parts = lines.windows(2).filter(|pair| pair[0].contains("---BEGIN"));
                let mut next = || {
                    parts
                        .next()
                        .map(|pair| pair[1])
                        .ok_or("the creds file is incomplete")
                };
                let (jwt, key) = (next()?, nkeys::KeyPair::from_seed(next()?)?);
                json!({"jwt": jwt, "sig": BASE64_URL_SAFE_NO_PAD.encode(key.sign(nonce.as_bytes())?)})
            }
        })
    }

    fn tls_connector(&self) -> Result<TlsConnector, Failure> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = match &self.cluster.ca_file {
            Some(path) => {
                let mut roots = rustls::RootCertStore::empty();
                for certificate in CertificateDer::pem_file_iter(path)? {
                    roots.add(certificate?)?;
                }
                config.with_root_certificates(roots)
            }
            None => config.with_platform_verifier()?,
        };
        let config = match &self.cluster.client_certificate {
            Some((chain, key)) => {
                let chain = CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?;
                config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key)?)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }
}

async fn greet(server: &ServerAddr) -> Result<(Socket, ServerInfo), Failure> {
    let greeting = async {
        let stream = TcpStream::connect((server.host(), server.port())).await?;
        stream.set_nodelay(true)?;
        let mut socket = Socket {
            stream: Box::new(stream),
            unread: BytesMut::new(),
        };
        let info = socket.read(|operation| match operation {
            ServerOperation::Info(json) => Some(serde_json::from_slice(json)),
            _ => None,
        });
        let info = info.await??;
        Ok((socket, info))
    };
    timeout(GREETING_TIMEOUT, greeting).await?
}

impl Socket {
    /// Reads until `wanted` picks an operation.
    async fn read<T>(
        &mut self,
        wanted: impl Fn(ServerOperation<'_>) -> Option<T>,
    ) -> Result<T, Failure> {
        loop {
            while let Some((operation, length)) = ServerOperation::parse(&self.unread)? {
                if let ServerOperation::Error(text) = operation {
                    return Err(String::from_utf8_lossy(text).into());
                }
                let found = wanted(operation);
                self.unread.advance(length);
                if let Some(found) = found {
                    return Ok(found);
                }
            }
            self.unread.reserve(1024);
            if self.stream.read_buf(&mut self.unread).await? == 0 {
                return Err("the server closed the connection".into());
            }
        }
    }
}
