//! A running `buslane serve`, in a directory of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use buslane_api::identity::Keyring;
use reqwest::Certificate;
use tempfile::TempDir;

use super::client::Endpoint;
use super::{Certificates, Client, Process, Reply, Signal, buslane, unique};

/// Whether [`Server::start`] runs on an outside cluster.
pub(crate) fn on_cluster() -> bool {
    shared_cluster().is_some()
}

fn shared_cluster() -> Option<String> {
    let url = std::env::var("BUSLANE_TEST_BUS_URL").ok();
    url.filter(|url| !url.is_empty())
}

/// How to start a server. Relative paths in its settings mean the server's own directory.
#[derive(Clone)]
pub(crate) struct Builder {
    directory: Arc<TempDir>,
    /// The seeds and the replica count of an outside bus.
    outside: Option<(String, u8)>,
    args: Vec<String>,
    variables: Vec<(String, String)>,
    trusted: Vec<Certificate>,
}

impl Builder {
    pub(crate) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Puts a file into the server's directory.
    pub(crate) fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.directory.path().join(name), content).unwrap();
        self
    }

    pub(crate) fn config(self, toml: impl AsRef<[u8]>) -> Self {
        self.file("buslane.toml", toml)
            .args(["--config", "buslane.toml"])
    }

    pub(crate) fn with_nats_port(self) -> Self {
        self.env("BUSLANE_NATS_PORT", "0")
    }

    /// Runs the server's own node, even when the other tests share a cluster.
    pub(crate) fn embedded(mut self) -> Self {
        self.outside = None;
        self
    }

    pub(crate) fn on_bus(mut self, seeds: &str, replicas: u8) -> Self {
        self.outside = Some((seeds.to_owned(), replicas));
        self
    }

    /// Makes the server's HTTP clients trust an authority.
    pub(crate) fn trusting(mut self, certificates: &Certificates) -> Self {
        let pem = fs::read(&certificates.authority).unwrap();
        self.trusted.push(Certificate::from_pem(&pem).unwrap());
        self
    }

    pub(crate) async fn start(self) -> Server {
        let mut server = Server {
            api: String::new(),
            ops: String::new(),
            bus: String::new(),
            nats_port: String::new(),
            kafka_port: String::new(),
            process: Process::spawn(&mut self.command()),
            endpoint: Arc::new(Endpoint::new(self.trusted.clone())),
            builder: self,
        };
        server.await_ready().await;
        server
    }

    /// Asserts that start-up fails, and returns what it wrote to stderr.
    pub(crate) async fn refusal(self) -> String {
        let mut process = Process::spawn(&mut self.command());
        let status = process.exit().await;
        assert!(matches!(status.code(), Some(1 | 2)), "{status}");
        assert_eq!(process.stdout(), "");
        process.stderr()
    }

    /// The harness's own settings are variables, so that a test's flags win over them.
    pub(crate) fn command(&self) -> Command {
        let mut command = buslane();
        command.current_dir(self.directory.path());
        command.arg("serve").args(&self.args);
        command
            .envs(["BUSLANE_PORT", "BUSLANE_OPS_PORT", "BUSLANE_BUS_PORT"].map(|name| (name, "0")));
        if let Some((seeds, replicas)) = &self.outside {
            command.env("BUSLANE_BUS_URL", seeds);
            command.env("BUSLANE_REPLICAS", replicas.to_string());
            command.env("BUSLANE_SIGNING_KEY", self.signing_key());
        }
        command.envs(self.variables.iter().cloned());
        command
    }

    fn signing_key(&self) -> PathBuf {
        self.directory.path().join("buslane-data/signing-key.json")
    }
}

/// Dropping it kills the process and removes its files.
pub(crate) struct Server {
    /// The three URLs of the ready line.
    pub(crate) api: String,
    pub(crate) ops: String,
    pub(crate) bus: String,
    pub(crate) process: Process,
    /// The URL of the tenants' NATS port, or empty if that is off.
    pub(crate) nats_port: String,
    /// The address of the Kafka port, or empty if that is off.
    pub(crate) kafka_port: String,
    endpoint: Arc<Endpoint>,
    builder: Builder,
}

impl Server {
    /// A server on its own node, or on the cluster in `BUSLANE_TEST_BUS_URL`.
    pub(crate) async fn start() -> Self {
        Self::builder().start().await
    }

    pub(crate) async fn embedded() -> Self {
        Self::builder().embedded().start().await
    }

    pub(crate) fn builder() -> Builder {
        Builder {
            directory: Arc::new(TempDir::new().unwrap()),
            outside: shared_cluster().map(|seeds| (seeds, 3)),
            args: Vec::new(),
            variables: Vec::new(),
            trusted: Vec::new(),
        }
    }

    /// A second instance with the same settings, key and bus. An embedded node is reached through
    /// its broker port, so the sibling does not follow it across a restart.
    pub(crate) async fn sibling(&self) -> Self {
        let mut builder = self.builder.clone();
        builder.outside.get_or_insert_with(|| (self.bus.clone(), 1));
        builder.start().await
    }

    /// A caller from an org that no other test has.
    pub(crate) fn tenant(&self) -> Client {
        self.tenant_named(&unique("org"))
    }

    /// The name must come from [`unique`] if the test is to run on a shared cluster.
    pub(crate) fn tenant_named(&self, org: &str) -> Client {
        let keyring = Keyring::open(&self.signing_key()).unwrap();
        let token = keyring.mint(&buslane_bus::org(org).unwrap(), Duration::from_secs(86_400));
        Client {
            org: org.to_owned(),
            ..self.anonymous().with_token(token.unwrap())
        }
    }

    pub(crate) fn anonymous(&self) -> Client {
        Client {
            org: String::new(),
            token: String::new(),
            endpoint: self.endpoint.clone(),
        }
    }

    /// A NATS client on the bus, which sees physical names.
    pub(crate) async fn nats(&self) -> async_nats::Client {
        let seeds: Vec<_> = self.bus.split(',').collect();
        let options = async_nats::ConnectOptions::new().connection_timeout(super::TIMEOUT);
        options
            .connect(seeds)
            .await
            .expect("a connection to the bus")
    }

    /// `GET` on the ops port.
    pub(crate) async fn ops_get(&self, path: &str) -> Reply {
        Reply::of(self.endpoint.http.get(format!("{}{path}", self.ops))).await
    }

    /// A caller of the ops port, with the operator's token.
    pub(crate) fn operator(&self) -> Client {
        let keyring = Keyring::open(&self.signing_key()).unwrap();
        let endpoint = Endpoint::new(Vec::new());
        endpoint.url.write().unwrap().clone_from(&self.ops);
        Client {
            org: String::new(),
            token: keyring.mint_operator(Duration::from_secs(86_400)).unwrap(),
            endpoint: Arc::new(endpoint),
        }
    }

    /// Replaces the file that [`Builder::config`] wrote.
    pub(crate) fn write_config(&self, toml: &str) {
        fs::write(self.directory().join("buslane.toml"), toml).unwrap();
    }

    /// Returns the answer to `POST /v1/operator/reload`.
    pub(crate) async fn reload(&self) -> Reply {
        let body = serde_json::json!({});
        self.operator().post("/v1/operator/reload", body).await
    }

    /// Suspends or resumes an org.
    pub(crate) async fn set_suspended(&self, org: &str, is_suspended: bool) {
        let path = format!("/v1/operator/orgs/{org}");
        let body = serde_json::json!({"suspended": is_suspended});
        self.operator().put(&path, body).await.expect(200);
    }

    /// The working directory. The data directory is `buslane-data` inside it.
    pub(crate) fn directory(&self) -> &Path {
        self.builder.directory.path()
    }

    pub(crate) fn signing_key(&self) -> PathBuf {
        self.builder.signing_key()
    }

    /// What the current process has written to stderr.
    pub(crate) fn log(&self) -> String {
        self.process.stderr()
    }

    /// Sends SIGTERM and asserts a clean exit.
    pub(crate) async fn terminate(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        let status = self.process.exit().await;
        assert!(status.success(), "{status}");
        status
    }

    /// `kill -9`.
    pub(crate) async fn kill(&mut self) {
        self.process.kill().await;
    }

    /// Starts a stopped server on the same files. Its HTTP clients follow it to the new port.
    pub(crate) async fn start_again(&mut self) {
        self.process = Process::spawn(&mut self.builder.command());
        self.await_ready().await;
    }

    /// The same, for callers that cannot follow it to another port.
    pub(crate) async fn start_again_on_its_port(&mut self) {
        let port = self.api.rsplit(':').next().unwrap();
        self.builder = self.builder.clone().env("BUSLANE_PORT", port);
        self.start_again().await;
    }

    pub(crate) async fn restart(&mut self) {
        self.terminate().await;
        self.start_again().await;
    }

    async fn await_ready(&mut self) {
        let first_line = |process: &Process| Some(process.stdout().split_once('\n')?.0.to_owned());
        let line = self.process.watch("the ready line", first_line).await;
        let parse = || {
            let (api, rest) = line.strip_prefix("ready api=")?.split_once(" ops=")?;
            let (ops, bus) = rest.split_once(" bus=")?;
            let (bus, kafka_port) = bus.split_once(" kafka=").unwrap_or((bus, ""));
            let bus = bus.split(" websocket=").next()?;
            let (bus, nats_port) = bus.split_once(" nats=").unwrap_or((bus, ""));
            Some([api, ops, bus, nats_port, kafka_port].map(str::to_owned))
        };
        [
            self.api,
            self.ops,
            self.bus,
            self.nats_port,
            self.kafka_port,
        ] = parse().unwrap_or_else(|| panic!("not ready: {line}"));
        self.endpoint.url.write().unwrap().clone_from(&self.api);
    }
}
