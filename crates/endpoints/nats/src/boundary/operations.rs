//! Turns bytes into a client's operations. Most are well-formed, and many try a way out.

use buslane_bus::link::{ClientStream, Inboxes, PushSubject, QueueGroup};
use buslane_bus::qualify;
use buslane_wire::protocol::ServerOperation;
use serde_json::{Value, json};

use super::Reached;
use super::traffic::ORG;

const STREAMS: &[&str] = &[
    "a", "a", "KV_a", "KV_a", "OBJ_a", "ab", "KV_a-b", "b", "KV_b", "b-a", "KV_b-a", "*", "KV_",
    "b~a",
];
const SUBJECTS: &[&str] = &[
    "a.x",
    "a.x",
    "a.y",
    "a.>",
    "a.*",
    "ab",
    "ab",
    "$KV.a.x",
    "$KV.a.>",
    "$O.a.C.x",
    "$O.a.M.x",
    "_INBOX.x",
    "_INBOX.x",
    "$SRV.PING",
    ">",
    "b.x",
    "$KV.b.x",
    "$KV.b-a.x",
];
const TOKENS: &[&str] = &[
    "a", "b", "x", "*", ">", "$KV", "$O", "$JS", "API", "ACK", "FC", "$SYS", "$SRV", "_INBOX",
    "_R_", "_link", "_box", "_push", "pub", "queue", "bus", "peer", "b-a", "1", "", "é",
];
const HEADERS: &[&str] = &[
    "Plain",
    "Nats-Msg-Id",
    "Nats-Expected-Stream",
    "Nats-Expected-Last-Sequence",
    "Nats-Expected-Last-Msg-Id",
    "Nats-Expected-Last-Subject-Sequence",
    "Nats-Expected-Last-Subject-Sequence-Subject",
    "Nats-Rollup",
    "Nats-TTL",
    "KV-Operation",
    "Nats-Subject",
    "Nats-Trace-Dest",
    "Nats-Reserve",
    "nats-rollup",
    "Nats-Required-Api-Level",
];
const BODIES: &[&str] = &[
    "",
    "+ACK",
    "-NAK",
    "+NXT",
    "+TERM why",
    "+WPI",
    "2",
    r#"{"stream":"a","seq":1}"#,
];
const CALLS: &[&str] = &[
    "STREAM.CREATE.{}",
    "STREAM.UPDATE.{}",
    "STREAM.INFO.{}",
    "STREAM.PURGE.{}",
    "STREAM.DELETE.{}",
    "STREAM.MSG.GET.{}",
    "STREAM.MSG.DELETE.{}",
    "STREAM.NAMES",
    "STREAM.LIST",
    "STREAM.SNAPSHOT.{}",
    "CONSUMER.CREATE.{}",
    "CONSUMER.CREATE.{}.d",
    "CONSUMER.DURABLE.CREATE.{}.c",
    "CONSUMER.INFO.{}.c",
    "CONSUMER.LIST.{}",
    "CONSUMER.PAUSE.{}.c",
    "CONSUMER.DELETE.{}.d",
    "CONSUMER.MSG.NEXT.{}.c",
    "CONSUMER.MSG.NEXT.{}.c",
    "CONSUMER.MSG.NEXT.{}.d",
    "DIRECT.GET.{}",
    "DIRECT.GET.{}.$KV.a.x",
    "BUSLANE.READ.{}",
    "INFO",
];

/// The input, read as a series of choices. When it runs out, each is the first.
pub(super) struct Choices<'a>(pub(super) &'a [u8]);

impl Choices<'_> {
    pub(super) fn below(&mut self, count: usize) -> usize {
        usize::from(self.0.split_off_first().copied().unwrap_or(0)) % count
    }

    fn pick(&mut self, among: &[&'static str]) -> &'static str {
        among[self.below(among.len())]
    }

    fn raw(&mut self, most: usize) -> &[u8] {
        let length = self.below(most).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }

    fn subject(&mut self) -> String {
        match self.below(16) {
            0..12 => self.pick(SUBJECTS).to_owned(),
            12..15 => Vec::from_iter((0..=self.below(5)).map(|_| self.pick(TOKENS))).join("."),
            _ => String::from_utf8_lossy(self.raw(12)).into_owned(),
        }
    }

    fn value(&mut self) -> String {
        match self.below(4) {
            0 => self.subject(),
            1 => self.pick(STREAMS).to_owned(),
            _ => self
                .pick(&["0", "1", "sub", "all", "never", "DEL", "1h"])
                .to_owned(),
        }
    }

    fn headers(&mut self) -> String {
        let count = self.below(8).saturating_sub(5);
        String::from_iter(
            (0..count).map(|_| format!("{}: {}\r\n", self.pick(HEADERS), self.value())),
        )
    }

    /// Adds some of these fields to an object.
    fn with_some(&mut self, mut object: Value, fields: &[&str]) -> Value {
        for _ in 0..self.below(3) {
            let field = fields[self.below(fields.len())];
            object[field] = match field {
                "subjects" | "filter_subjects" | "multi_last" => {
                    json!([self.subject(), self.subject()][..=self.below(2)])
                }
                "mirror" => json!({"name": self.pick(STREAMS)}),
                "republish" => json!({"src": ">", "dest": self.subject()}),
                "ack_policy" => json!("explicit"),
                "max_bytes" => json!(self.below(256) * 2),
                "seq" | "keep" | "batch" | "offset" => json!(self.below(4)),
                "no_wait" | "no_ack" | "no_hdr" | "headers_only" | "allow_msg_ttl"
                | "allow_direct" => json!(true),
                _ => json!(self.subject()),
            };
        }
        object
    }

    fn call(&mut self) -> (String, String) {
        let (call, stream) = (self.pick(CALLS), self.pick(STREAMS));
        let body = if call.starts_with("CONSUMER") && call.contains("CREATE") {
            let config = json!({"durable_name": call.contains("DURABLE").then_some("c")});
            let fields = [
                "deliver_subject",
                "deliver_subject",
                "deliver_group",
                "filter_subject",
                "filter_subjects",
                "ack_policy",
                "headers_only",
            ];
            json!({"stream_name": stream, "config": self.with_some(config, &fields)})
        } else if call.contains("CREATE") || call.contains("UPDATE") {
            let subjects = stream
                .strip_prefix("KV_")
                .map(|bucket| [format!("$KV.{bucket}.>")]);
            let fields = [
                "subjects",
                "subjects",
                "mirror",
                "republish",
                "no_ack",
                "allow_msg_ttl",
                "allow_direct",
            ];
            self.with_some(json!({"name": stream, "subjects": subjects}), &fields)
        } else {
            let fields: &[&str] = match call {
                _ if call.contains("NEXT") => &["batch", "no_wait", "max_bytes"],
                _ if call.contains("GET") => &[
                    "seq",
                    "last_by_subj",
                    "next_by_subj",
                    "multi_last",
                    "batch",
                    "no_hdr",
                ],
                "STREAM.INFO.{}" => &["subjects_filter"],
                "STREAM.PURGE.{}" => &["filter", "seq", "keep"],
                "STREAM.NAMES" | "STREAM.LIST" => &["subject", "offset"],
                "STREAM.MSG.DELETE.{}" => &["seq"],
                _ => return (call.replace("{}", stream), String::new()),
            };
            self.with_some(json!({}), fields)
        };
        (call.replace("{}", stream), body.to_string())
    }
}

/// `headers` are whole lines.
pub(super) fn publish(subject: &str, reply: &str, headers: &str, body: &str) -> Vec<u8> {
    if headers.is_empty() {
        return format!("PUB {subject} {reply} {}\r\n{body}\r\n", body.len()).into();
    }
    let block = format!("NATS/1.0\r\n{headers}\r\n");
    let (length, total) = (block.len(), block.len() + body.len());
    format!("HPUB {subject} {reply} {length} {total}\r\n{block}{body}\r\n").into()
}

#[derive(Default)]
pub(super) struct Operations {
    /// The reply subjects that the client has been shown.
    replies: Vec<String>,
}

impl Operations {
    pub(super) fn next(&self, choices: &mut Choices<'_>) -> Vec<u8> {
        let reply = match choices.below(8) {
            0 => String::new(),
            1 => choices.subject(),
            _ => "_INBOX.r.1".to_owned(),
        };
        let (subject, body) = match choices.below(32) {
            0..7 => {
                let (subject, group) = (choices.subject(), choices.pick(&["", "", "", "a.x"]));
                return format!("SUB {subject} {group} {}\r\n", 1 + choices.below(16)).into();
            }
            7 => return format!("UNSUB {} {}\r\n", 1 + choices.below(16), choices.below(3)).into(),
            8 => return [choices.raw(64), b"\r\n"].concat(),
            9..17 => (choices.subject(), choices.pick(BODIES).to_owned()),
            17..20 => (self.shown_reply(choices), choices.pick(BODIES).to_owned()),
            20..22 => {
                let stream = choices.pick(STREAMS);
                (
                    format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.c"),
                    "5".to_owned(),
                )
            }
            _ => {
                let (call, body) = choices.call();
                (format!("$JS.API.{call}"), body)
            }
        };
        publish(&subject, &reply, &choices.headers(), &body)
    }

    /// One as it was shown, or with a token replaced.
    fn shown_reply(&self, choices: &mut Choices<'_>) -> String {
        let shown = self.replies.iter().rev().nth(choices.below(4));
        let mut tokens = Vec::from_iter(
            shown
                .map_or("$JS.ACK.b.c.1.1.1.1.0", String::as_str)
                .split('.'),
        );
        if let Some(token) = tokens.get_mut(choices.below(12)) {
            *token = choices.pick(STREAMS);
        }
        tokens.join(".")
    }

    /// Everything that the port sends is well-formed.
    pub(super) fn learn(&mut self, mut answers: &[u8], reached: &mut Reached) {
        while !answers.is_empty() {
            // Raw input can give a subscription a sid that is no number.
            let Ok(parsed) = ServerOperation::parse(answers) else {
                return assert!(answers.starts_with(b"MSG ") || answers.starts_with(b"HMSG "));
            };
            let (operation, length) = parsed.expect("a whole operation");
            match operation {
                ServerOperation::Message(message, _) => {
                    let reply = message.reply.unwrap_or_default();
                    reached.receipts += usize::from(message.payload.starts_with(br#"{"stream":""#));
                    reached.deliveries += usize::from(reply.starts_with("$JS.ACK."));
                    reached.sealed_replies += usize::from(reply.starts_with("_R_."));
                    self.replies.extend(message.reply.map(str::to_owned));
                }
                ServerOperation::Error(_) => reached.refusals += 1,
                _ => {}
            }
            answers = &answers[length..];
        }
    }
}

/// Whatever is mapped comes back as it was, and for its own org alone.
pub(super) fn check_names_are_reversible(choices: &mut Choices<'_>) {
    let [org, other] =
        [ORG, &format!("{ORG}-b")].map(|name| buslane_bus::org(name).expect("an org"));
    let (name, subject) = (choices.pick(STREAMS), choices.subject());
    if let Ok(stream) = qualify::<ClientStream>(&org, name) {
        let physical = stream.stream().as_str();
        assert_eq!(
            ClientStream::of_physical(&org, physical).as_ref(),
            Some(&stream)
        );
        assert_eq!(ClientStream::of_physical(&other, physical), None);
        if let Ok(filter) = stream.filter(&subject) {
            assert_eq!(
                stream.local_filter(filter.as_str()).as_ref(),
                Some(&subject)
            );
        }
        if let Ok(physical) = stream.subject(&subject) {
            assert_eq!(
                ClientStream::local_subject(&org, physical.as_str()).as_deref(),
                Some(&*subject)
            );
            assert_eq!(ClientStream::local_subject(&other, physical.as_str()), None);
        }
    }
    let inboxes = Inboxes::new(&org, "a");
    if let Ok(physical) = inboxes.filter(&subject) {
        assert_eq!(inboxes.local(physical.as_str()), Some(&*subject));
        assert_eq!(Inboxes::new(&org, "b").local(physical.as_str()), None);
    }
    if let Ok(physical) = qualify::<PushSubject>(&org, &subject) {
        assert_eq!(PushSubject::local(&org, physical.as_str()), Some(&*subject));
        assert_eq!(PushSubject::local(&other, physical.as_str()), None);
    }
    if let Ok(physical) = qualify::<QueueGroup>(&org, &subject) {
        assert_eq!(QueueGroup::local(&org, physical.as_str()), Some(&*subject));
    }
}
