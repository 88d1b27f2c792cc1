//! Addresses, credentials and TLS, which most connectors take in the same way.

use std::io;
use std::sync::Arc;

use buslane_queue::connector::Failure;
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt as _;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Url;

use crate::Settings;
use crate::settings::{Result, invalid};

/// A broker's two URL schemes, each with its usual port.
pub(crate) struct Schemes {
    pub(crate) plain: (&'static str, u16),
    pub(crate) secure: (&'static str, u16),
}

pub(crate) const HTTP: Schemes = Schemes {
    plain: ("http", 80),
    secure: ("https", 443),
};

#[derive(Clone)]
pub(crate) struct Address {
    /// An IPv6 address is in brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) is_secure: bool,
    /// Decoded, and without its first slash.
    pub(crate) path: String,
    pub(crate) username: Option<String>,
    pub(crate) password: Option<String>,
}

impl Address {
    /// The one address in `url`.
    pub(crate) fn of(settings: &Settings, schemes: &Schemes) -> Result<Self> {
        let url = settings
            .url
            .as_ref()
            .ok_or_else(|| invalid("url is missing"))?;
        Self::parse(url, settings, schemes)
    }

    /// The addresses in `url`, between commas. The first one's scheme and credentials are for all.
    pub(crate) fn list(settings: &Settings, schemes: &Schemes) -> Result<(Self, Vec<String>)> {
        let mut urls = settings.url.iter().flat_map(|list| list.split(','));
        let first = urls.next().ok_or_else(|| invalid("url is missing"))?;
        let first = Self::parse(first, settings, schemes)?;
        let mut all = vec![first.authority()];
        for url in urls {
            let other = match url.contains("://") {
                true => Self::parse(url, settings, schemes)?,
                false => {
                    let (scheme, _) = if first.is_secure {
                        schemes.secure
                    } else {
                        schemes.plain
                    };
                    Self::parse(&format!("{scheme}://{}", url.trim()), settings, schemes)?
                }
            };
            if other.is_secure != first.is_secure {
                return Err(invalid("the addresses in url must have one scheme"));
            }
            all.push(other.authority());
        }
        Ok((first, all))
    }

    /// Credentials in the settings override those in the URL. A URL without a scheme is a plain one.
    pub(crate) fn parse(url: &str, settings: &Settings, schemes: &Schemes) -> Result<Self> {
        let (plain, secure, url) = (schemes.plain.0, schemes.secure.0, url.trim());
        let rule = || {
            invalid(format!(
                "url must be like {plain}://HOST:PORT or {secure}://HOST:PORT, with no query"
            ))
        };
        let url = match url.contains("://") {
            true => Url::parse(url),
            false => Url::parse(&format!("{plain}://{url}")),
        };
        let url = url
            .ok()
            .filter(|url| url.query().is_none())
            .ok_or_else(rule)?;
        let (is_secure, usual_port) = match url.scheme() {
            scheme if scheme == plain => (false, schemes.plain.1),
            scheme if scheme == secure => (true, schemes.secure.1),
            _ => return Err(rule()),
        };
        if !is_secure && (settings.ca.is_some() || settings.cert.is_some()) {
            return Err(invalid(format!("ca, cert and key need a {secure}:// url")));
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let username = Some(url.username()).filter(|name| !name.is_empty());
        Ok(Self {
            host: url.host_str().ok_or_else(rule)?.to_owned(),
            port: url.port().unwrap_or(usual_port),
            is_secure,
            path: decode(url.path().strip_prefix('/').unwrap_or_default()),
            username: settings.username.clone().or(username.map(decode)),
            password: settings.password.clone().or(url.password().map(decode)),
        })
    }

    pub(crate) fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

/// Trusts `ca` alone if it is given, and otherwise the system's authorities.
pub(crate) fn tls(settings: &Settings) -> Result<ClientConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider);
    let builder = builder
        .with_safe_default_protocol_versions()
        .map_err(invalid)?;
    let builder = match &settings.ca {
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            for certificate in certificates("ca", pem)? {
                roots.add(certificate).map_err(invalid)?;
            }
            builder.with_root_certificates(roots)
        }
        None => builder.with_platform_verifier().map_err(invalid)?,
    };
    let Some((cert, key)) = settings.cert.as_ref().zip(settings.key.as_ref()) else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| invalid(r#"key holds no PEM private key; a file is given as "file:PATH""#))?;
    (builder.with_client_auth_cert(certificates("cert", cert)?, key)).map_err(invalid)
}

fn certificates(key: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: std::result::Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let rule = || {
        invalid(format!(
            r#"{key} holds no PEM certificate; a file is given as "file:PATH""#
        ))
    };
    all.ok().filter(|all| !all.is_empty()).ok_or_else(rule)
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// Opens sockets for the clients that accept one, so that they share one TLS stack.
#[derive(Clone)]
pub(crate) struct Dialer {
    authority: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Dialer {
    pub(crate) fn new(address: &Address, settings: &Settings) -> Result<Self> {
        let secure = || {
            let name =
                server_name(&address.host).map_err(|_| invalid("url has an invalid host"))?;
            Ok((Arc::new(tls(settings)?).into(), name))
        };
        Ok(Self {
            authority: address.authority(),
            tls: address.is_secure.then(secure).transpose()?,
        })
    }

    pub(crate) async fn dial(&self) -> io::Result<Box<dyn Socket>> {
        let socket = TcpStream::connect(&self.authority).await?;
        socket.set_nodelay(true)?;
        match &self.tls {
            Some((tls, name)) => Ok(Box::new(tls.connect(name.clone(), socket).await?)),
            None => Ok(Box::new(socket)),
        }
    }
}

fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)
}

/// Starts TLS on a socket whose protocol begins in the clear.
pub(crate) async fn secure(
    socket: TcpStream,
    host: &str,
    config: ClientConfig,
) -> io::Result<Box<dyn Socket>> {
    let tls = TlsConnector::from(Arc::new(config));
    Ok(Box::new(tls.connect(server_name(host)?, socket).await?))
}

/// [`Failure::Unreachable`] with the causes that HTTP clients keep out of their own message.
pub(crate) fn unreachable(error: impl std::error::Error) -> Failure {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    Failure::Unreachable(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
}
