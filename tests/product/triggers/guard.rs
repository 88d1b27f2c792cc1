//! The guard as operators and tenants meet it.

use std::sync::Arc;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::task::AbortOnDropHandle;

use super::*;

async fn put_webhook(client: &Client, url: &str) -> Reply {
    let target = json!({"kind": "webhook", "url": url});
    let body = json!({"topic": "jobs", "target": target});
    client.put(TRIGGER, body).await
}

fn port(url: &str) -> &str {
    url.rsplit(':').next().unwrap()
}

#[tokio::test]
async fn loopback_is_refused_by_default_however_it_is_written() {
    let (server, target) = (Server::start().await, Target::accepting());
    let (tenant, port) = (server.tenant(), port(&target.url));
    for host in [
        "127.0.0.1",
        "127.1",
        "2130706433",
        "0x7f.0.0.1",
        "[::ffff:127.0.0.1]",
    ] {
        let refusal = put_webhook(&tenant, &format!("http://{host}:{port}")).await;
        assert_refused(refusal, 400, "--allow-target");
    }
    let other_scheme = put_webhook(&tenant, &format!("ftp://127.0.0.1:{port}")).await;
    assert_refused(other_scheme, 400, "http://");
    tenant.get(TOPIC).await.expect(404);
}

#[tokio::test]
async fn the_servers_own_ports_are_never_allowed() {
    let (server, owner) = start().await;
    for url in [&*server.api, &server.ops]
        .into_iter()
        .chain(server.bus.split(','))
    {
        let refusal = put_webhook(&owner, &format!("http://127.0.0.1:{}", port(url))).await;
        assert_refused(refusal, 400, "own");
    }
}

#[tokio::test]
async fn the_config_file_allows_a_range_to_named_orgs_and_every_call_is_checked() {
    let (org, target) = (unique("org"), Target::accepting());
    let config = format!("[[trigger_targets]]\nallow = ['127.0.0.1']\norgs = ['{org}']");
    let mut server = Server::builder().config(&config).start().await;
    assert_refused(
        put_webhook(&server.tenant(), &target.url).await,
        400,
        "not allowed",
    );
    let owner = Owner(server.tenant_named(&org));
    owner.trigger(target.webhook(), json!({})).await;
    owner.change_group(json!({"maxDeliveries": 1})).await;

    let file = server.directory().join("buslane.toml");
    std::fs::write(&file, "").unwrap();
    server.restart().await;
    owner.publish(0..3).await;
    let trigger = owner.await_state("blocked").await;
    assert!(trigger["lastError"].to_string().contains("not allowed"));
    assert_eq!(target.count(), 0);

    std::fs::write(&file, "allow_target = ['127.0.0.1']").unwrap();
    server.restart().await;
    owner.await_drained().await;
    assert_eq!(numbers(&target.calls()), [0, 1, 2]);
}

#[tokio::test]
async fn a_bad_allowance_stops_start_up() {
    let flag = Server::builder().args(["--allow-target", "127.0.0.1/33"]);
    assert!(flag.refusal().await.contains("--allow-target"));
    for (table, cause) in [
        ("allow = ['near']\norgs = ['*']", "near"),
        ("allow = ['127.0.0.1']\norgs = ['a b']", "a b"),
        ("allow = ['127.0.0.1']\norgs = []", "empty"),
        ("allow = ['127.0.0.1']", "orgs"),
        ("allow = ['127.0.0.1']\norg = 'acme'", "org"),
    ] {
        let builder = Server::builder().config(format!("[[trigger_targets]]\n{table}"));
        let refusal = builder.refusal().await;
        assert!(
            refusal.contains(cause) && refusal.contains("line"),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn neither_a_redirect_nor_a_proxy_setting_leads_a_call_elsewhere() {
    let elsewhere = Target::accepting();
    let location = elsewhere.url.clone();
    let target = Target::answering(move |call| {
        Answer::status([302, 307][call.index % 2]).header("location", &location)
    });
    let builder = allowing_loopback().env("http_proxy", &elsewhere.url);
    let server = builder.env("no_proxy", "").start().await;
    let owner = Owner(server.tenant());
    owner.trigger(target.webhook(), json!({})).await;
    owner.change_group(json!({"maxDeliveries": 2})).await;
    owner.publish(0..1).await;
    owner.await_drained().await;
    assert_eq!((target.count(), elsewhere.count()), (2, 0));
    assert_eq!(owner.dead_letters().await.len(), 1);
}

fn serve_with_tls(certificates: &Certificates) -> (Target, AbortOnDropHandle<()>) {
    let chain = vec![CertificateDer::from_pem_file(&certificates.certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_file(&certificates.key).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let mut target = Target::down(|_| async { Answer::status(200) });
    target.url = target.url.replace("http", "https");
    let (listener, router) = (target.listen(), target.router.clone());
    let serving = tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(stream) = acceptor.accept(socket).await {
                let service = TowerToHyperService::new(router.clone());
                let http = hyper::server::conn::http1::Builder::new();
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
            }
        }
    });
    (target, AbortOnDropHandle::new(serving))
}

/// Other systems take their roots from a store of their own.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_https_target_must_have_a_trusted_certificate() {
    let certificates = [(); 2].map(|()| Certificates::new());
    let [(trusted, _first), (untrusted, _second)] = certificates.each_ref().map(serve_with_tls);
    let builder = allowing_loopback().env("SSL_CERT_FILE", &certificates[0].authority);
    let server = builder.start().await;
    let owner = Owner(server.tenant());
    owner.trigger(untrusted.webhook(), json!({})).await;
    owner.publish(0..1).await;
    let trigger = owner.await_state("failing").await;
    assert!(trigger["lastError"].to_string().contains("certificate"));

    owner.change(json!({"target": trusted.webhook()})).await;
    owner.await_drained().await;
    assert_eq!((trusted.count(), untrusted.count()), (1, 0));
}
