//! A listener's certificate, which can be replaced while it serves.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow, ensure};
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::settings::read_text;
use crate::settings::serve::both_or_neither;

/// A certificate chain and its key. Clones share them.
#[derive(Clone, Debug)]
pub(super) struct Identity(Arc<RwLock<Arc<CertifiedKey>>>);

impl Identity {
    /// `None` when the listener is to speak plain text. Its flags start with `prefix`.
    pub(super) fn read(
        prefix: &str,
        certificate: &Option<PathBuf>,
        key: &Option<PathBuf>,
    ) -> anyhow::Result<Option<Self>> {
        let (certificate_flag, key_flag) =
            (format!("{prefix}tls-cert"), format!("{prefix}tls-key"));
        let files = both_or_neither((&certificate_flag, certificate), (&key_flag, key))?;
        let Some((certificate, key)) = files else {
            return Ok(None);
        };
        let chain = read_certificates(certificate).context(certificate_flag.clone())?;
        let key = read_private_key(key).context(key_flag.clone())?;
        let pair = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .with_context(|| format!("{certificate_flag} and {key_flag} are not a usable pair"))?;
        Ok(Some(Self(Arc::new(RwLock::new(Arc::new(pair))))))
    }

    /// Handshakes that begin from now on show `new`. Open connections go on.
    pub(super) fn replace(&self, new: &Self) {
        let pair = new.0.read().clone();
        *self.0.write() = pair;
    }

    pub(super) fn server_config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self.clone()));
        Ok(Arc::new(config))
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let text = read_text(path)?;
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let chain = chain.unwrap_or_default();
    ensure!(
        !chain.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(chain)
}

fn read_private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(read_text(path)?.as_bytes())
        .map_err(|_| anyhow!("{} holds no unencrypted PEM private key", path.display()))
}
