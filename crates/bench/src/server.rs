//! The server under test: a child process on loopback, watched through Linux's `/proc`.

use std::fmt;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use buslane_api::identity::{Access, KeyPair, Keyring};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use crate::socket::TIMEOUT;
use crate::{Options, http};

/// The unit of CPU times in `/proc`, which Linux keeps fixed.
const TICK: Duration = Duration::from_millis(10);
const KEY_FILE: &str = "buslane-data/signing-key.json";
const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ServerKind {
    Buslane,
    /// The program that `--against` names.
    OtherBuslane,
    /// With its defaults, under which it acknowledges before it syncs.
    NatsServer,
    SyncingNatsServer,
    /// With a sync before every answer.
    Redis,
    BareHttp,
    /// It keeps nothing on disk.
    ElasticMq,
    /// buslane, for a row that compares another of its endpoints with `/v1/queue`.
    QueueApi,
}

impl fmt::Display for ServerKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Buslane => "buslane",
            Self::OtherBuslane => "the other buslane",
            Self::NatsServer => "nats-server",
            Self::SyncingNatsServer => "nats-server, `sync_interval: always`",
            Self::Redis => "Redis Streams, `appendfsync always`",
            Self::BareHttp => "a bare axum JSON handler",
            Self::ElasticMq => "ElasticMQ, in memory",
            Self::QueueApi => "buslane's `/v1/queue`",
        })
    }
}

pub(crate) struct Server {
    /// `host:port` of the broker port and of the HTTP API; empty if the server has none.
    pub(crate) bus: String,
    pub(crate) api: String,
    /// The same of the tenants' NATS port.
    nats: String,
    /// And of the ops port.
    pub(crate) ops: String,
    /// A bearer token for the org `bench`.
    pub(crate) token: String,
    kind: ServerKind,
    command: Command,
    child: Child,
    directory: TempDir,
}

impl Server {
    pub(crate) async fn start(kind: ServerKind, options: &Options) -> Result<Self> {
        Self::start_with(kind, options, None).await
    }

    /// `config` is the text of buslane's configuration file.
    pub(crate) async fn start_with(
        kind: ServerKind,
        options: &Options,
        config: Option<&str>,
    ) -> Result<Self> {
        let directory = TempDir::with_prefix_in("bench-", &options.data_dir)?;
        let mut command = command(kind, options, directory.path())?;
        if let Some(config) = config {
            fs::write(directory.path().join("buslane.toml"), config)?;
            command.arg("--config=buslane.toml");
        }
        let mut server = Self {
            bus: String::new(),
            api: String::new(),
            nats: String::new(),
            ops: String::new(),
            token: mint_token(options.buslane_program(kind), directory.path())?,
            child: spawn(&mut command, directory.path())?,
            kind,
            command,
            directory,
        };
        server.await_ready().await?;
        Ok(server)
    }

    /// A bearer token for another org, on a buslane server. It is signed in this process, because
    /// some rows need thousands.
    pub(crate) fn token_for(&self, org: &str) -> Result<String> {
        let keyring = Keyring::open(&self.directory.path().join(KEY_FILE))?;
        Ok(keyring.mint(&buslane_bus::org(org)?, TOKEN_LIFETIME)?)
    }

    pub(crate) fn operator_token(&self) -> Result<String> {
        let keyring = Keyring::open(&self.directory.path().join(KEY_FILE))?;
        Ok(keyring.mint_operator(TOKEN_LIFETIME)?)
    }

    /// A key pair for the org `bench`.
    pub(crate) fn key_pair(&self) -> Result<KeyPair> {
        let keyring = Keyring::open(&self.directory.path().join(KEY_FILE))?;
        Ok(keyring.mint_key_pair(
            &buslane_bus::org("bench")?,
            TOKEN_LIFETIME,
            Access::default(),
        )?)
    }

    /// Where a NATS client of `org` connects, with its token. nats-server needs none.
    pub(crate) fn nats_address_for(&self, org: &str) -> Result<String> {
        if self.kind == ServerKind::NatsServer {
            return Ok(self.bus.clone());
        }
        ensure!(
            !self.nats.is_empty(),
            "{} has no NATS port for tenants",
            self.kind
        );
        Ok(format!("{}@{}", self.token_for(org)?, self.nats))
    }

    pub(crate) fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        Ok(())
    }

    /// Starts a killed server on the same data.
    pub(crate) async fn start_again(&mut self) -> Result<()> {
        self.child = spawn(&mut self.command, self.directory.path())?;
        self.await_ready().await
    }

    async fn await_ready(&mut self) -> Result<()> {
        let (bus, ready) = match self.kind {
            ServerKind::Buslane
            | ServerKind::OtherBuslane
            | ServerKind::QueueApi
            | ServerKind::BareHttp => ("bus=nats://", "ready api="),
            ServerKind::ElasticMq => ("bind address ", ") started in "),
            ServerKind::Redis => ("port=", "Ready to accept connections"),
            _ => ("client connections on ", "Server is ready"),
        };
        let begun = Instant::now();
        loop {
            // Reading the log less often as time passes keeps a long start-up undisturbed.
            tokio::time::sleep(Duration::from_millis(1).max(begun.elapsed() / 100)).await;
            let log = fs::read_to_string(self.directory.path().join("log"))?;
            if log.contains(ready) && log.ends_with('\n') {
                self.bus = word_after(&log, bus).unwrap_or_default().into();
                if self.kind == ServerKind::Redis {
                    self.bus = format!("127.0.0.1:{}", self.bus.trim_end_matches('.'));
                }
                self.api = word_after(&log, "api=http://").unwrap_or_default().into();
                if self.kind == ServerKind::ElasticMq {
                    self.api = std::mem::take(&mut self.bus).trim_end_matches(',').into();
                }
                self.ops = word_after(&log, " ops=http://").unwrap_or_default().into();
                self.nats = word_after(&log, " nats=nats://").unwrap_or_default().into();
                return Ok(());
            }
            let starting = self.child.try_wait()?.is_none() && begun.elapsed() < TIMEOUT;
            ensure!(starting, "the server did not start:\n{log}");
        }
    }

    pub(crate) fn kind(&self) -> ServerKind {
        self.kind
    }

    /// The number of a buslane server's newest checkpoint, or zero.
    pub(crate) fn last_checkpoint(&self) -> Result<u64> {
        let number = |path: PathBuf| {
            let name = path.file_name()?.to_str()?;
            name.strip_suffix(".checkpoint")?.parse().ok()
        };
        let files = files(self.directory.path())?.into_iter();
        Ok(files.filter_map(number).max().unwrap_or(0))
    }

    pub(crate) fn process_id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn resident_bytes(&self) -> Result<u64> {
        self.memory_figure("VmRSS:")
    }

    /// The most that has been resident since the server started.
    pub(crate) fn peak_resident_bytes(&self) -> Result<u64> {
        self.memory_figure("VmHWM:")
    }

    fn memory_figure(&self, label: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kibibytes = word_after(&status, label).context("the server is not running")?;
        Ok(kibibytes.parse::<u64>()? << 10)
    }

    /// The blocks that the server's files take up.
    pub(crate) fn disk_bytes(&self) -> Result<u64> {
        let mut total = 0;
        for path in files(self.directory.path())? {
            match fs::metadata(path) {
                Ok(metadata) => total += metadata.blocks() * 512,
                // The server has just removed it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(total)
    }

    /// Drops an idle server's files from the page cache, so that its next reads reach the disk.
    pub(crate) fn evict_files(&self) -> Result<()> {
        for path in files(self.directory.path())? {
            match File::open(path) {
                Ok(file) => {
                    // Only clean pages can be dropped.
                    file.sync_all()?;
                    fadvise(&file, 0, None, Advice::DontNeed)?;
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("could not stop {}: {error}", self.kind);
        }
    }
}

/// User and system time of all threads so far.
pub(crate) fn cpu_time(process: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("no name in /proc")?;
    let times = after_name.split_whitespace().skip(11).take(2);
    Ok(TICK * times.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

fn command(kind: ServerKind, options: &Options, directory: &Path) -> Result<Command> {
    let mut command;
    match kind {
        ServerKind::Buslane | ServerKind::OtherBuslane | ServerKind::QueueApi => {
            command = Command::new(options.buslane_program(kind).canonicalize()?);
            command.args(["serve", "--port=0", "--ops-port=0", "--bus-port=0"]);
            // A variable, which a release without the port ignores.
            command.env("BUSLANE_NATS_PORT", "0");
        }
        ServerKind::NatsServer | ServerKind::SyncingNatsServer => {
            let syncs = kind == ServerKind::SyncingNatsServer;
            let sync = if syncs { "sync_interval: always" } else { "" };
            let config =
                format!("listen: \"127.0.0.1:-1\"\njetstream {{\nstore_dir: store\n{sync}\n}}");
            fs::write(directory.join("config"), config)?;
            command = Command::new(options.nats_server.canonicalize()?);
            command.args(["--config", "config"]);
        }
        ServerKind::Redis => {
            // Redis takes port zero to mean no port.
            let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            command = Command::new(&options.redis_server);
            command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
            command.args([
                "--save",
                "",
                "--appendonly",
                "yes",
                "--appendfsync",
                "always",
            ]);
        }
        ServerKind::ElasticMq => {
            let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            command = Command::new("java");
            command.args([
                "-Drest-sqs.bind-hostname=127.0.0.1",
                "-Drest-stats.enabled=false",
            ]);
            command.arg(format!("-Drest-sqs.bind-port={port}"));
            command
                .arg("-cp")
                .arg(options.elasticmq.canonicalize()?.join("*"));
            command.arg("org.elasticmq.server.Main");
        }
        ServerKind::BareHttp => {
            command = Command::new(std::env::current_exe()?);
            command.env(http::BARE_SERVER_VARIABLE, "1");
        }
    }
    command.current_dir(directory);
    Ok(command)
}

/// Every server is given one, so that the bare HTTP server reads requests of the same size.
fn mint_token(buslane: &Path, directory: &Path) -> Result<String> {
    let mut command = Command::new(buslane.canonicalize()?);
    let command = command.args(["token", "--org", "bench"]);
    let output = command.current_dir(directory).output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "buslane token: {stderr}");
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

fn spawn(command: &mut Command, directory: &Path) -> Result<Child> {
    let log = File::create(directory.join("log"))?;
    Ok(command.stdout(log.try_clone()?).stderr(log).spawn()?)
}

fn files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if kind.is_dir() {
            found.extend(files(&entry.path())?);
        } else if kind.is_file() {
            found.push(entry.path());
        }
    }
    Ok(found)
}

fn word_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.split_once(label)?.1.split_whitespace().next()
}
