//! An outside issuer: its signing keys, and a loopback server that publishes them.

use std::future::IntoFuture as _;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair as _, RsaKeyPair};
use axum::http::StatusCode;
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::*;

pub(super) fn base64(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

enum Pair {
    Rsa(RsaKeyPair),
    Curve(&'static str, EcdsaKeyPair),
    Edwards(Ed25519KeyPair),
}

pub(super) struct Key {
    pub(super) id: String,
    algorithm: &'static str,
    pair: Pair,
}

impl Key {
    pub(super) fn new(algorithm: &'static str) -> Self {
        let curve = |name, scheme| Pair::Curve(name, EcdsaKeyPair::generate(scheme).unwrap());
        let pair = match algorithm {
            "ES256" => curve("P-256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            "ES384" => curve("P-384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            "ES512" => curve("P-521", &signature::ECDSA_P521_SHA512_FIXED_SIGNING),
            "EdDSA" => Pair::Edwards(Ed25519KeyPair::generate().unwrap()),
            _ => Pair::Rsa(RsaKeyPair::generate(KeySize::Rsa2048).unwrap()),
        };
        Self {
            id: unique("key"),
            algorithm,
            pair,
        }
    }

    pub(super) fn jwk(&self) -> Value {
        let mut jwk = match &self.pair {
            Pair::Rsa(pair) => json!({
                "kty": "RSA",
                "n": base64(pair.public_key().modulus().big_endian_without_leading_zero()),
                "e": base64(pair.public_key().exponent().big_endian_without_leading_zero()),
            }),
            Pair::Curve(name, pair) => {
                let point = &pair.public_key().as_ref()[1..];
                let (x, y) = point.split_at(point.len() / 2);
                json!({"kty": "EC", "crv": name, "x": base64(x), "y": base64(y)})
            }
            Pair::Edwards(pair) => {
                json!({"kty": "OKP", "crv": "Ed25519", "x": base64(pair.public_key())})
            }
        };
        jwk["kid"] = json!(self.id);
        jwk["alg"] = json!(self.algorithm);
        jwk
    }

    pub(super) fn sign(&self, claims: &Value) -> String {
        self.sign_under(&json!({"alg": self.algorithm, "kid": self.id}), claims)
    }

    pub(super) fn sign_under(&self, header: &Value, claims: &Value) -> String {
        let text = format!(
            "{}.{}",
            base64(header.to_string()),
            base64(claims.to_string())
        );
        let random = SystemRandom::new();
        let signature = match &self.pair {
            Pair::Curve(_, pair) => base64(pair.sign(&random, text.as_bytes()).unwrap()),
            Pair::Edwards(pair) => base64(pair.sign(text.as_bytes())),
            Pair::Rsa(pair) => {
                let scheme = match header["alg"].as_str() {
                    Some("PS256") => &signature::RSA_PSS_SHA256,
                    Some("PS384") => &signature::RSA_PSS_SHA384,
                    Some("PS512") => &signature::RSA_PSS_SHA512,
                    Some("RS384") => &signature::RSA_PKCS1_SHA384,
                    Some("RS512") => &signature::RSA_PKCS1_SHA512,
                    _ => &signature::RSA_PKCS1_SHA256,
                };
                let mut bytes = vec![0; pair.public_modulus_len()];
                pair.sign(scheme, &random, text.as_bytes(), &mut bytes)
                    .unwrap();
                base64(bytes)
            }
        };
        format!("{text}.{signature}")
    }
}

pub(super) fn key_set(keys: &[&Key]) -> String {
    json!({"keys": keys.iter().map(|key| key.jwk()).collect::<Vec<_>>()}).to_string()
}

pub(super) struct KeyServer {
    address: SocketAddr,
    state: Arc<State>,
}

struct State {
    /// `None` leaves requests unanswered.
    answer: Mutex<Option<(StatusCode, String)>>,
    fetches: AtomicUsize,
}

impl KeyServer {
    pub(super) async fn start(keys: &[&Key]) -> Self {
        let state = Arc::new(State {
            answer: Mutex::new(Some((StatusCode::OK, key_set(keys)))),
            fetches: AtomicUsize::new(0),
        });
        let shared = state.clone();
        let router = axum::Router::new().fallback(move || async move {
            let answer = shared.answer.lock().unwrap().clone();
            shared.fetches.fetch_add(1, Ordering::SeqCst);
            match answer {
                Some(answer) => answer,
                None => std::future::pending().await,
            }
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { address, state }
    }

    /// Puts TLS in front, and returns the URL of that.
    pub(super) async fn behind_tls(&self, certificates: &Certificates) -> String {
        let chain = vec![CertificateDer::from_pem_file(&certificates.certificate).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&certificates.key).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (front, back) = (listener.local_addr().unwrap(), self.address);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                if let Ok(mut secured) = acceptor.accept(socket).await {
                    let mut plain = TcpStream::connect(back).await.unwrap();
                    tokio::io::copy_bidirectional(&mut secured, &mut plain)
                        .await
                        .ok();
                }
            }
        });
        format!("https://{front}/keys")
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}/keys", self.address)
    }

    pub(super) fn answer(&self, status: u16, body: String) {
        *self.state.answer.lock().unwrap() = Some((StatusCode::from_u16(status).unwrap(), body));
    }

    pub(super) fn hang(&self) {
        *self.state.answer.lock().unwrap() = None;
    }

    pub(super) fn fetches(&self) -> usize {
        self.state.fetches.load(Ordering::SeqCst)
    }
}
