//! A simulated node behind the port: the client under test, and two neighbours that watch their own.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use buslane_gateway::Gateway;
use buslane_gateway::identity::{Access, Authenticator, Keyring, Scope};
use buslane_nats::Endpoint;
use buslane_node::simulation::{Options, SimulatedDisk, Simulation};
use buslane_node::{Config, Node, Subscription};
use buslane_queue::Queue;
use futures_util::FutureExt as _;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, DuplexStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::operations::publish;
use super::traffic::{ORG, SECRET, check_on_bus, holds};

/// The scopes and the prefix that the client may have.
pub(super) const ACCESSES: [(&[Scope], &str); 6] = [
    (&[Scope::Admin], ""),
    (&[Scope::Admin], "a"),
    (&[Scope::Publish, Scope::Consume], ""),
    (&[Scope::Publish, Scope::Consume], "a"),
    (&[Scope::Publish], "a"),
    (&[Scope::Read], "a"),
];

static KEYRING: LazyLock<Keyring> = LazyLock::new(|| {
    let directory = tempfile::tempdir().expect("a directory");
    Keyring::open(&directory.path().join("key.json")).expect("a key file")
});

/// The clock moves only when no task can run, so this much silence means that all is answered.
const SILENCE: Duration = Duration::from_millis(5);

const INBOX_ENDED: &[u8] = b"-ERR 'Permissions Violation for Subscription to \"_INBOX.x\"'\r\n";

struct Client(DuplexStream);

impl Client {
    async fn connect(
        endpoint: &Arc<Endpoint>,
        org: &str,
        (scopes, prefix): (&[Scope], &str),
    ) -> Self {
        let mut access = Access::default();
        (access.scopes, access.prefix) = (Some(scopes.to_vec()), prefix.parse().ok());
        let org = buslane_bus::org(org).expect("an org");
        let token = KEYRING
            .mint_with(&org, Duration::from_secs(86_400), access)
            .expect("a token");
        let ((own, served), endpoint) = (tokio::io::duplex(1 << 20), endpoint.clone());
        let address = ([127, 0, 0, 1], 0).into();
        tokio::spawn(async move { endpoint.serve(served, (address, address)).await });
        let options =
            json!({"verbose": false, "headers": true, "no_responders": true, "auth_token": token});
        let mut client = Self(own);
        let login = format!("CONNECT {options}\r\nSUB _INBOX.r.* 0\r\nPING\r\n");
        assert!(
            client
                .exchange(login.as_bytes())
                .await
                .0
                .ends_with(b"PONG\r\n")
        );
        client
    }

    /// What the port answers, and whether it is still connected.
    async fn exchange(&mut self, bytes: &[u8]) -> (Vec<u8>, bool) {
        let (mut answers, mut is_open) = (Vec::new(), self.0.write_all(bytes).await.is_ok());
        while is_open && let Ok(count) = timeout(SILENCE, self.0.read_buf(&mut answers)).await {
            is_open = count.is_ok_and(|count| count > 0);
        }
        (answers, is_open)
    }

    async fn request(&mut self, subject: &str, body: &str) -> Value {
        let request = publish(subject, "_INBOX.r.1", "", body);
        let answer = String::from_utf8(self.exchange(&request).await.0).expect("text");
        let is_answer = |line: &&str| line.starts_with("MSG _INBOX.r.1 ");
        let mut lines = answer.lines().skip_while(|line| !is_answer(line));
        let answer: Value = serde_json::from_str(lines.nth(1).expect("an answer")).expect("JSON");
        assert!(answer["error"].is_null(), "{subject}: {answer}");
        answer
    }

    /// Makes a stream, a bucket and an object store of this name, each with a message and a consumer.
    async fn populate(&mut self, name: &str, text: &str) {
        for (stream, subjects, subject) in holdings(name) {
            let config = json!({"name": stream, "subjects": subjects, "allow_direct": true, "allow_rollup_hdrs": true, "description": text});
            self.request(
                &format!("$JS.API.STREAM.CREATE.{stream}"),
                &config.to_string(),
            )
            .await;
            let consumer = json!({"stream_name": stream, "config": {"durable_name": "c", "ack_policy": "explicit"}});
            self.request(
                &format!("$JS.API.CONSUMER.CREATE.{stream}.c"),
                &consumer.to_string(),
            )
            .await;
            self.request(&subject, text).await;
        }
    }

    /// All that describes those, less the time of asking.
    async fn snapshot(&mut self, name: &str) -> Vec<Value> {
        let mut infos = Vec::new();
        for (stream, ..) in holdings(name) {
            for call in [
                format!("STREAM.INFO.{stream}"),
                format!("CONSUMER.INFO.{stream}.c"),
            ] {
                let mut info = self.request(&format!("$JS.API.{call}"), "").await;
                info["ts"].take();
                infos.push(info);
            }
        }
        infos.push(self.request("$JS.API.STREAM.NAMES", "").await);
        infos
    }
}

fn holdings(name: &str) -> [(String, Vec<String>, String); 3] {
    [
        (
            name.to_owned(),
            vec![format!("{name}.>")],
            format!("{name}.x"),
        ),
        (
            format!("KV_{name}"),
            vec![format!("$KV.{name}.>")],
            format!("$KV.{name}.x"),
        ),
        (
            format!("OBJ_{name}"),
            vec![format!("$O.{name}.C.>"), format!("$O.{name}.M.>")],
            format!("$O.{name}.C.x"),
        ),
    ]
}

/// Another org, or another prefix of the same org.
struct Neighbour {
    client: Client,
    name: &'static str,
    is_of_own_org: bool,
    snapshot: Vec<Value>,
}

pub(super) struct World {
    endpoint: Arc<Endpoint>,
    access: (&'static [Scope], &'static str),
    client: Client,
    neighbours: Vec<Neighbour>,
    /// It hears the whole bus. Then no request lacks a responder, so some runs have none.
    watcher: Option<Subscription>,
    /// Whether the client has made a consumer that pushes to an inbox of its neighbours' name.
    pushes_to_inbox: bool,
    _node: Node,
}

impl World {
    pub(super) async fn start(access: usize, is_watched: bool) -> Self {
        let simulation = Simulation::new(SimulatedDisk::new(1), Options::new(1), SystemTime::now());
        let node = Node::simulate(Config::new(""), simulation).expect("a node");
        let bus = buslane_bus::dial(node.handle()).await.expect("a bus");
        // Stopped from the start, so that it does no maintenance on the bus.
        let stopped = CancellationToken::new();
        stopped.cancel();
        let queue = Queue::start(bus.clone(), KEYRING.secret(), stopped);
        let authenticator = Authenticator::new(&KEYRING, Vec::new())
            .await
            .expect("no issuers");
        let gateway = Gateway::new(bus, queue, authenticator, Default::default());
        let (endpoint, access) = (
            Arc::new(Endpoint::new(gateway, Default::default())),
            ACCESSES[access],
        );

        Client::connect(&endpoint, ORG, ACCESSES[0])
            .await
            .populate("a", "own")
            .await;
        // This org's `t-<org>-b-a` would be the client's stream `b-a`, were dashes not encoded.
        let mut others = vec![(format!("{ORG}-b"), "", "a")];
        others.extend((!access.1.is_empty()).then(|| (ORG.to_owned(), "b", "b")));
        let mut neighbours = Vec::new();
        for (org, prefix, name) in others {
            let mut client = Client::connect(&endpoint, &org, (&[Scope::Admin], prefix)).await;
            client.populate(name, SECRET).await;
            let filters = [
                &format!("{name}.>"),
                &format!("$KV.{name}.>"),
                "_INBOX.>",
                "_INBOX.x",
                "$SRV.>",
            ];
            let lines = (1..)
                .zip(filters)
                .map(|(sid, filter)| format!("SUB {filter} {sid}\r\n"));
            assert_eq!(
                client.exchange(String::from_iter(lines).as_bytes()).await.0,
                b""
            );
            let snapshot = client.snapshot(name).await;
            neighbours.push(Neighbour {
                client,
                name,
                is_of_own_org: org == ORG,
                snapshot,
            });
        }
        Self {
            client: Client::connect(&endpoint, ORG, access).await,
            watcher: is_watched
                .then(|| node.handle().subscribe(">", None).expect("a subscription")),
            pushes_to_inbox: false,
            endpoint,
            access,
            neighbours,
            _node: node,
        }
    }

    /// Sends bytes as the client, which comes back if they end its connection.
    pub(super) async fn exchange(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (answers, is_open) = self.client.exchange(bytes).await;
        let is_clean = !holds(&answers, ORG) && !holds(&answers, SECRET);
        assert!(
            is_clean,
            "{} got {}",
            bytes.escape_ascii(),
            answers.escape_ascii()
        );
        while let Some(Some(message)) = self
            .watcher
            .as_mut()
            .and_then(|it| it.recv().now_or_never())
        {
            check_on_bus(&message, self.access.1);
        }
        self.pushes_to_inbox |= holds(bytes, r#""deliver_subject":"_INBOX.x""#);
        if !is_open {
            self.client = Client::connect(&self.endpoint, ORG, self.access).await;
        }
        answers
    }

    /// They have heard nothing, hold what they held, and are not heard themselves.
    pub(super) async fn check_neighbours(mut self) {
        self.watcher = None;
        for mut neighbour in std::mem::take(&mut self.neighbours) {
            let Neighbour {
                client,
                name,
                is_of_own_org,
                snapshot,
            } = &mut neighbour;
            let (heard, _) = client.exchange(b"PING\r\n").await;
            // An org's prefixes share deliver subjects. A push ends such a subscription, unseen.
            let may_be_ended = *is_of_own_org && self.pushes_to_inbox;
            let rest = heard.strip_prefix(INBOX_ENDED).filter(|_| may_be_ended);
            let rest = rest.unwrap_or(&heard).escape_ascii().to_string();
            assert_eq!(rest, "PONG\\r\\n");
            assert_eq!(&client.snapshot(name).await, snapshot);
            let subjects = holdings(name).map(|(.., subject)| subject);
            for subject in
                subjects
                    .iter()
                    .map(String::as_str)
                    .chain(["_INBOX.x", "_INBOX.r.1", "$SRV.PING"])
            {
                client
                    .exchange(&publish(subject, "_INBOX.x", "", SECRET))
                    .await;
            }
            self.exchange(b"").await;
        }
    }
}
