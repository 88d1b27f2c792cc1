//! Start-up, in order. It fails closed.
//!
//! The ready line is printed only when every port listens and the bus answers, and is the only thing
//! ever written to stdout.

use std::io::{self, Write as _};
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context as _;
use buslane_api::Cors;
use buslane_api::ports::{Endpoints, KafkaEndpoint, NatsEndpoint};
use buslane_bus::coordination::Orgs;
use buslane_gateway::Gateway;
use buslane_gateway::identity::Authenticator;
use buslane_gateway::operator::tell_settings;
use buslane_node::Node;
use buslane_queue::{Queue, TriggerOptions, Triggers};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::connections::Connections;
use super::http::HttpServer;
use super::metrics::Sources;
use super::nats::NatsPort;
use super::ops::{self, Readiness};
use super::plan::{self, BusPlan, Plan};
use super::process::{self, Logging};
use super::reload::{self, ConnectionShares, Reloader, Reread};
use super::sqs::SqsPort;
use super::tls::Identity;
use super::{BrokerAddress, Running, hints, kafka, socket};
use crate::settings::Sections;
use crate::settings::serve::{LogFormat, Options};

const MAX_OPS_CONNECTIONS: usize = 64;

pub(super) async fn start(
    options: &Options,
    mut sections: Sections,
    (reread, logging): (Reread, Logging),
) -> anyhow::Result<Running> {
    let Options {
        deployment,
        http,
        nats,
        kafka,
        ..
    } = options;
    // Clients get three quarters of the descriptors at most and triggers about an eighth, so that
    // the store can open its files. Neither port can take all of the clients' share.
    let open_files = process::raise_open_file_limit();
    let descriptors = Arc::new(Semaphore::new(
        (open_files / 4 * 3).min(Semaphore::MAX_PERMITS),
    ));
    let per_port = open_files / 8 * 5;
    let max_connections = per_port.min(http.max_connections as usize);

    // Settings and ports come first, so that a mistake in them leaves nothing on the disk.
    let plan = Plan::check(options, &mut sections).await?;
    let identities = plan.identities();
    let tls = plan
        .identity
        .as_ref()
        .map(Identity::server_config)
        .transpose()?;
    let broker_listener = match &plan.bus {
        BusPlan::Embedded(embedded) => Some(embedded.listen()?),
        BusPlan::Outside(_) => None,
    };
    let api_listener = socket::listen("--", plan.api_address)?;
    let ops_listener = socket::listen("--ops-", plan.ops_address)?;
    let nats_listener = socket::listen_beside(&api_listener, "--nats-port", nats.nats_port)?;
    let kafka_listener = socket::listen_beside(&api_listener, "--kafka-port", kafka.kafka_port)?;
    let address_of =
        |it: &Option<TcpListener>| it.as_ref().map(TcpListener::local_addr).transpose();
    let (nats_address, kafka_address) = (address_of(&nats_listener)?, address_of(&kafka_listener)?);
    let (api_address, ops_address) = (api_listener.local_addr()?, ops_listener.local_addr()?);

    // The probes answer from here on, so that a long recovery does not look like a hang.
    let shutdown = CancellationToken::new();
    let readiness = Readiness::new(shutdown.clone());
    let ops = HttpServer {
        tls: None,
        connections: Connections::new(
            MAX_OPS_CONNECTIONS,
            Arc::new(Semaphore::new(MAX_OPS_CONNECTIONS)),
        ),
        header_timeout: http.header_timeout,
        cors: Cors::allowing([]),
        websocket: None,
        sqs: None,
    };
    tokio::spawn(ops.run(
        ops_listener,
        ops::router(&readiness),
        CancellationToken::new(),
    ));

    let keyring = (plan.keyring).map_or_else(|| plan::open_keyring(options), Ok)?;
    let authenticator = Authenticator::new(&keyring, sections.issuers).await?;

    let (bus, node, bus_url, is_first_start) = match plan.bus {
        BusPlan::Embedded(embedded) => {
            let is_new = !deployment.store_directory().exists();
            let listener = broker_listener.context("the broker port is not open")?;
            let (node, url) = embedded
                .start(listener, (per_port, descriptors.clone()))
                .await?;
            (
                buslane_bus::dial(node.handle()).await?,
                Some(node),
                url,
                is_new,
            )
        }
        BusPlan::Outside(outside) => {
            let url = outside.url();
            (outside.dial_to_serve().await?, None, url, keyring.is_new())
        }
    };

    if node.is_some() {
        BrokerAddress::record(deployment, &bus_url, &bus);
    } else if !bus.is_node() {
        BrokerAddress::record_cluster(deployment, &bus_url);
    }
    let revocations = authenticator.follow_revocations(bus.clone(), shutdown.clone());
    revocations
        .await
        .context("cannot read the revoked tokens")?;
    let orgs = Orgs::new(&bus);
    let following = orgs.follow(shutdown.clone());
    following
        .await
        .context("cannot read the settings of orgs")?;

    let has_tls = tls.is_some();
    let nats_cost = if bus.is_embedded() { 1 } else { 2 };
    let shares = ConnectionShares {
        max_connections,
        nats_cost,
    };
    let mut gateway_options = buslane_gateway::Options::default();
    gateway_options.shutdown = shutdown.clone();
    gateway_options.quotas = shares.limit(sections.quotas);
    let secret = keyring.secret();
    let queue = Queue::start_with_orgs(orgs, bus.clone(), secret, shutdown.clone(), plan.backends);
    let mut trigger_options = TriggerOptions::default();
    trigger_options.allowed = reload::allowances(options, sections.trigger_targets);
    trigger_options.own_addresses = socket::bus_addresses(&bus_url).await;
    trigger_options.own_addresses.extend(
        [api_address, ops_address]
            .into_iter()
            .chain(nats_address)
            .chain(kafka_address),
    );
    trigger_options.max_calls = trigger_options.max_calls.min(open_files / 8);
    let triggers = Triggers::start(queue.clone(), keyring.secret(), trigger_options);
    gateway_options.triggers = Some(triggers.clone());
    let gateway = Gateway::new(
        bus.clone(),
        queue.clone(),
        authenticator.clone(),
        gateway_options,
    );
    let telling = tell_settings(gateway.clone(), shutdown.clone());
    telling.await.context("cannot subscribe on the bus")?;
    let mut api_options = buslane_api::EndpointOptions::new(&gateway);
    api_options.conformance_seam = http.conformance_seam;
    let cors = Cors::allowing(http.cors_origins.iter().cloned());
    api_options.cors = cors.clone();
    api_options.endpoints = endpoints(options, (nats_address, kafka_address), has_tls);
    let reloader = Arc::new(Reloader {
        reread,
        values: sections.values,
        logging,
        identities,
        shares,
        gateway: gateway.clone(),
        authenticator,
        triggers,
        cors: cors.clone(),
        turn: Default::default(),
    });
    let metrics = api_options.metrics.clone();
    let mut nats_options = buslane_nats::Options::default();
    nats_options.tls = tls.clone().map(Into::into);
    nats_options.tls_first = nats.nats_tls_first;
    nats_options.shutdown = shutdown.clone();
    let nats_port = NatsPort {
        endpoint: Arc::new(buslane_nats::Endpoint::new(gateway.clone(), nats_options)),
        cost: nats_cost,
    };
    let mut kafka_options = buslane_kafka::Options::default();
    kafka_options.tls = tls.clone().map(Into::into);
    kafka_options.advertised.clone_from(&kafka.kafka_advertise);
    kafka_options.partitions = kafka.kafka_partitions;
    kafka_options.shutdown = shutdown.clone();
    let kafka_port = buslane_kafka::Endpoint::new(gateway.clone(), kafka_options);
    let mut sqs_options = buslane_sqs::Options::default();
    sqs_options.has_tls = has_tls;
    let sqs = SqsPort {
        endpoint: buslane_sqs::Endpoint::new(gateway.clone(), sqs_options),
        metrics: metrics.clone(),
    };
    let router = buslane_api::endpoint(gateway.clone(), api_options);
    let connections = Connections::new(max_connections, descriptors);
    let api = HttpServer {
        tls: tls.map(Into::into),
        connections: connections.clone(),
        header_timeout: http.header_timeout,
        cors,
        websocket: nats.nats_websocket.then(|| nats_port.clone()),
        sqs: Some(Arc::new(sqs)),
    };
    let mut ports = JoinSet::new();
    ports.spawn(api.run(api_listener, router, shutdown.clone()));
    if let Some(listener) = kafka_listener {
        ports.spawn(kafka::run(
            kafka_port,
            listener,
            connections.clone(),
            shutdown.clone(),
        ));
    }
    if let Some(listener) = nats_listener {
        ports.spawn(nats_port.run(listener, connections, shutdown.clone()));
    }
    let own_node = node.as_ref().map(Node::handle);
    let largest = (gateway, http.metrics_orgs.into());
    let sources = Sources::new((bus, own_node), queue.clone(), metrics, largest);
    readiness.started(sources, reloader.clone());

    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        max_connections,
        "serving"
    );
    if node.is_some() {
        let url = hints::local_url(api_address, has_tls);
        if let Err(error) = std::fs::write(deployment.api_url_path(), url + "\n") {
            tracing::warn!("cannot record the API's address, so --org needs --url: {error}");
        }
    }
    // A closed stdout or stderr is no reason not to serve.
    if is_first_start && options.log_format == LogFormat::Text {
        writeln!(
            io::stderr(),
            "{}",
            hints::first_steps(api_address, has_tls, &deployment.signing_key_path())
        )
        .ok();
    }
    let [api_scheme, nats_scheme, websocket_scheme] = match has_tls {
        true => ["https", "tls", "wss"],
        false => ["http", "nats", "ws"],
    };
    let mut ready =
        format!("ready api={api_scheme}://{api_address} ops=http://{ops_address} bus={bus_url}");
    ready.extend(nats_address.map(|address| format!(" nats={nats_scheme}://{address}")));
    ready.extend(
        (nats.nats_websocket).then(|| format!(" websocket={websocket_scheme}://{api_address}")),
    );
    ready.extend(kafka_address.map(|address| format!(" kafka={address}")));
    writeln!(io::stdout(), "{ready}").ok();
    Ok(Running {
        shutdown,
        ports,
        queue,
        node,
        reloader,
    })
}

fn endpoints(
    options: &Options,
    (nats, kafka): (Option<SocketAddr>, Option<SocketAddr>),
    tls: bool,
) -> Endpoints {
    let advertised = options.kafka.kafka_advertise.as_ref().map(|it| it.parts());
    Endpoints {
        nats: nats.map(|address| NatsEndpoint {
            port: address.port(),
            tls,
            tls_first: options.nats.nats_tls_first,
        }),
        nats_websocket: options.nats.nats_websocket,
        kafka: kafka.map(|address| KafkaEndpoint {
            host: advertised.map(|(host, _)| host.to_owned()),
            port: advertised.map_or(address.port(), |(_, port)| port),
            tls,
        }),
    }
}
