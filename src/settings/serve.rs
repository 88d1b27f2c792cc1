//! The flags of `serve`. Each is also a variable and a key of the configuration file.

use std::path::PathBuf;
use std::time::Duration;

use buslane_api::CorsOrigin;
use buslane_queue::Network;
use clap::{Args, ValueEnum, value_parser};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use super::{Deployment, Secret, units};

const LOOPBACK: &str = "127.0.0.1";

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) deployment: Deployment,
    /// How much to log: error, warn, info, debug, or a list such as warn,buslane_api=debug
    #[arg(long, value_name = "FILTER", default_value = "info", value_parser = log_filter)]
    pub(crate) log_level: String,
    /// How to write the log
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
    /// Let the triggers of every org call these private or loopback addresses; repeatable
    #[arg(long, value_name = "CIDR")]
    pub(crate) allow_target: Vec<Network>,
    #[command(flatten, next_help_heading = "HTTP")]
    pub(crate) http: HttpOptions,
    #[command(flatten, next_help_heading = "NATS for tenants")]
    pub(crate) nats: NatsOptions,
    #[command(flatten, next_help_heading = "Kafka for tenants")]
    pub(crate) kafka: KafkaOptions,
    #[command(flatten, next_help_heading = "Bus")]
    pub(crate) bus: BusOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub(crate) struct HttpOptions {
    /// The address of the tenant API
    #[arg(long, default_value = LOOPBACK)]
    pub(crate) host: String,
    /// The port of the tenant API; here and below, 0 takes any free port
    #[arg(long, default_value_t = 8000)]
    pub(crate) port: u16,
    /// Serve the API over TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_key: Option<PathBuf>,
    /// The origins whose pages may call the API, such as https://app.example.com; * or none
    #[arg(
        long,
        value_name = "ORIGINS",
        default_value = "*",
        value_delimiter = ','
    )]
    #[allow(rustdoc::bare_urls, reason = "this is the text of --help")]
    pub(crate) cors_origins: Vec<CorsOrigin>,
    /// The most connections of tenants at once; never more than 5/8 of the open-file limit
    #[arg(long, value_name = "COUNT", default_value_t = 65536, value_parser = value_parser!(u32).range(1..))]
    pub(crate) max_connections: u32,
    /// How long a connection may idle, take to send a request's headers, or leave an answer unread
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = units::duration)]
    pub(crate) header_timeout: Duration,
    /// The address of the operator's endpoints, whose probes and metrics need no token
    #[arg(long, value_name = "HOST", default_value = LOOPBACK)]
    pub(crate) ops_host: String,
    /// The port of the operator's endpoints
    #[arg(long, value_name = "PORT", default_value_t = 9090)]
    pub(crate) ops_port: u16,
    /// Add gauges to /metrics for this many orgs, those that hold the most on disk
    #[arg(long, value_name = "COUNT", default_value_t = 0, value_parser = value_parser!(u16).range(..=10_000))]
    pub(crate) metrics_orgs: u16,
    /// Serve OpenWOP's conformance seam, for its test scenarios
    #[arg(long)]
    pub(crate) conformance_seam: bool,
}

#[derive(Args)]
pub(crate) struct NatsOptions {
    /// Serve tenants' NATS clients on this port of --host, over TLS if the API is [default: off]
    #[arg(long, value_name = "PORT")]
    pub(crate) nats_port: Option<u16>,
    /// On --nats-port, begin with the TLS handshake, for a balancer that routes by server name
    #[arg(long)]
    pub(crate) nats_tls_first: bool,
    /// Serve tenants' NATS clients over WebSocket, at / on the API's port
    #[arg(long)]
    pub(crate) nats_websocket: bool,
}

#[derive(Args)]
pub(crate) struct KafkaOptions {
    /// Serve tenants' Kafka clients on this port of --host, over TLS if the API is [default: off]
    #[arg(long, value_name = "PORT")]
    pub(crate) kafka_port: Option<u16>,
    /// The address that Kafka clients are told to connect to [default: the one that each came to]
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) kafka_advertise: Option<buslane_kafka::Address>,
    /// The partitions of a topic that a Kafka client makes without saying how many
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=64))]
    pub(crate) kafka_partitions: u32,
}

#[derive(Args)]
pub(crate) struct BusOptions {
    /// The address of the broker port, which reaches the data of every org
    #[arg(long, value_name = "HOST", default_value = LOOPBACK)]
    pub(crate) bus_host: String,
    /// The broker port, for NATS clients
    #[arg(long, value_name = "PORT", default_value_t = 4222)]
    pub(crate) bus_port: u16,
    /// Let the broker port listen beyond loopback without a credential
    #[arg(long)]
    pub(crate) bus_allow_anonymous: bool,
    /// The name that the embedded node shows to clients
    #[arg(long, value_name = "NAME", default_value = "buslane")]
    pub(crate) server_name: String,
    /// The largest message on the embedded node, headers included
    #[arg(long, value_name = "SIZE", default_value = "8MiB", value_parser = units::size)]
    pub(crate) max_payload: u64,
    /// The most that all memory streams on the embedded node may hold
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = units::size)]
    pub(crate) max_memory: u64,
    /// The most that the embedded node's store may take on disk [default: the whole disk]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub(crate) max_disk: Option<u64>,
    /// Use this NATS cluster and run no node; separate several seeds with commas
    #[arg(long, value_name = "URL")]
    pub(crate) bus_url: Vec<Secret>,
    /// Copies of each stream made on the cluster
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u8).range(1..=5))]
    pub(crate) replicas: u8,
    /// The token that the broker port demands, or that is presented to the cluster
    #[arg(long, value_name = "SECRET")]
    pub(crate) bus_token: Option<Secret>,
    /// The user that the broker port demands, or that is presented to the cluster
    #[arg(long, value_name = "NAME")]
    pub(crate) bus_user: Option<String>,
    /// The password of --bus-user
    #[arg(long, value_name = "SECRET")]
    pub(crate) bus_password: Option<Secret>,
    /// A NATS credentials file to present to the cluster
    #[arg(long, value_name = "FILE")]
    pub(crate) bus_creds: Option<PathBuf>,
    /// The PEM certificate chain of the broker port, or the one to present to the cluster
    #[arg(long, value_name = "FILE")]
    pub(crate) bus_tls_cert: Option<PathBuf>,
    /// The PEM private key of --bus-tls-cert
    #[arg(long, value_name = "FILE")]
    pub(crate) bus_tls_key: Option<PathBuf>,
    /// Demand TLS of the cluster, and trust these PEM certificates for it
    #[arg(long, value_name = "FILE")]
    pub(crate) bus_tls_ca: Option<PathBuf>,
}

impl BusOptions {
    pub(crate) fn token(&self) -> anyhow::Result<Option<String>> {
        let token = self.bus_token.as_ref();
        token.map(|token| token.reveal("--bus-token")).transpose()
    }

    /// A name and its password.
    pub(crate) fn user(&self) -> anyhow::Result<Option<(String, String)>> {
        let (name, password) = ("--bus-user", "--bus-password");
        match both_or_neither((name, &self.bus_user), (password, &self.bus_password))? {
            Some((user, secret)) => Ok(Some((user.clone(), secret.reveal(password)?))),
            None => Ok(None),
        }
    }
}

/// Checks a `--log-level`. A misspelt level would pass for a module's name and silence everything.
fn log_filter(text: &str) -> Result<String, String> {
    for directive in text.split(',') {
        let level = directive.rsplit('=').next().unwrap_or_default();
        if level.is_empty() || level.parse::<LevelFilter>().is_err() {
            return Err("a level is off, error, warn, info, debug or trace".into());
        }
    }
    EnvFilter::try_new(text).map_err(|error| error.to_string())?;
    Ok(text.to_owned())
}

/// Two settings that make sense only together. They may come from different places, so the
/// command-line parser cannot check this.
pub(crate) fn both_or_neither<'a, A, B>(
    (first_name, first): (&str, &'a Option<A>),
    (second_name, second): (&str, &'a Option<B>),
) -> anyhow::Result<Option<(&'a A, &'a B)>> {
    anyhow::ensure!(
        first.is_some() == second.is_some(),
        "{first_name} and {second_name} go together; set both or neither"
    );
    Ok(first.as_ref().zip(second.as_ref()))
}
