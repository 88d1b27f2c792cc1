//! What may appear on the bus for one org, and what its client may be sent. The names are spelt out
//! here again, so that a fault in the mapping cannot agree with itself.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use buslane_wire::Message;
use serde_json::Value;

pub(super) const ORG: &str = "qzk7wvx9j";
/// In all that the org's neighbours write.
pub(super) const SECRET: &str = "yh4nn0tb3";

/// Also inside base64, at any alignment.
pub(super) fn holds(bytes: &[u8], word: &str) -> bool {
    let encoded = [0, 1, 2].map(|skip| BASE64_STANDARD_NO_PAD.encode(&word[skip..skip + 6]));
    let mut forms = encoded.iter().map(String::as_str).chain([word]);
    forms.any(|form| {
        bytes
            .windows(form.len())
            .any(|part| part == form.as_bytes())
    })
}

pub(super) fn holds_org_name(bytes: &[u8]) -> bool {
    holds(bytes, ORG) || holds(bytes, SECRET)
}

fn is_own_name(physical: &str, prefix: &str) -> bool {
    let name = physical.strip_prefix(&format!("t-{ORG}-"));
    name.is_some_and(|name| name.starts_with(prefix) && !name.contains('-'))
}

fn is_own_stream(physical: &str, prefix: &str) -> bool {
    let mut names = ["", "KV_", "OBJ_"]
        .iter()
        .filter_map(|kind| physical.strip_prefix(kind));
    names.any(|name| is_own_name(name, prefix))
}

fn is_own_subject(subject: &str, prefix: &str) -> bool {
    match *Vec::from_iter(subject.splitn(3, '.')) {
        ["pub", ORG, name] => name.starts_with(prefix),
        ["$KV" | "$O", bucket, _] => is_own_name(bucket, prefix),
        _ => false,
    }
}

/// Checks a message that a watcher of the whole bus has seen while only the org's client was active.
pub(super) fn check_on_bus(message: &Message, prefix: &str) {
    let body: Value = serde_json::from_slice(&message.payload).unwrap_or_default();
    let is_own = match *Vec::from_iter(message.subject.split('.')) {
        // The broker's own: a delivery, and an advisory.
        _ if message
            .reply
            .as_ref()
            .is_some_and(|reply| reply.starts_with("$JS.ACK.")) =>
        {
            let stream = message
                .reply
                .as_ref()
                .and_then(|reply| reply.split('.').nth(2));
            return assert!(
                stream.is_some_and(|stream| is_own_stream(stream, prefix)),
                "{message:?}"
            );
        }
        ["$JS", "EVENT", ..] | ["_push", ORG, ..] => return,
        ["_link", ..] if message.reply.is_none() => return,
        ["_link", _, _, "peer", ..] | ["_box", ORG, ..] => true,
        ["$JS", "ACK" | "FC", stream, ..] => is_own_stream(stream, prefix),
        // Quotas measure the whole org.
        ["$JS", "API", "BUSLANE", "LIST", start] => start.ends_with(&format!("-{ORG}-")),
        ["$JS", "API", "STREAM", "NAMES"] => body["subject"]
            .as_str()
            .is_some_and(|it| is_own_subject(it, "")),
        ["$JS", "API", ref call @ ..] => {
            check_config(&body, prefix);
            let is_verb = |token: &&&str| token.bytes().all(|byte| byte.is_ascii_uppercase());
            (call.iter().find(|token| !is_verb(token))).is_some_and(|it| is_own_stream(it, prefix))
        }
        _ => is_own_subject(&message.subject, prefix),
    };
    assert!(is_own, "{message:?}");
    assert!(
        message
            .reply
            .as_ref()
            .is_none_or(|reply| reply.starts_with("_link.")),
        "{message:?}"
    );
    assert!(message.headers.status().is_none(), "{message:?}");
    for (name, value) in message.headers.iter() {
        let [name, value] =
            [name, value].map(|part| str::from_utf8(part).expect("headers are text"));
        let is_allowed = match name {
            "Nats-Expected-Stream" => is_own_stream(value, ""),
            "Nats-Expected-Last-Subject-Sequence-Subject" => {
                is_own_subject(value, prefix) || !message.subject.starts_with("pub.")
            }
            "Nats-Msg-Id"
            | "Nats-TTL"
            | "Nats-Rollup"
            | "Nats-Service-Error"
            | "Nats-Service-Error-Code" => true,
            "Nats-Expected-Last-Sequence"
            | "Nats-Expected-Last-Subject-Sequence"
            | "Nats-Expected-Last-Msg-Id" => true,
            "KV-Operation" => message.subject.starts_with("$KV."),
            _ => !["nats-", "kv-"]
                .iter()
                .any(|start| name.to_lowercase().starts_with(start)),
        };
        assert!(is_allowed, "{message:?}");
    }
}

fn check_config(body: &Value, prefix: &str) {
    for subject in body["subjects"].as_array().into_iter().flatten() {
        assert!(
            subject
                .as_str()
                .is_some_and(|it| is_own_subject(it, prefix)),
            "{body}"
        );
    }
    for field in [
        "mirror",
        "sources",
        "republish",
        "subject_transform",
        "placement",
    ] {
        assert!(body[field].is_null(), "{body}");
    }
    for (field, start) in [
        ("deliver_subject", format!("_push.{ORG}.")),
        ("deliver_group", format!("t-{ORG}-")),
    ] {
        assert!(
            body["config"][field]
                .as_str()
                .is_none_or(|it| it.starts_with(&start)),
            "{body}"
        );
    }
}
