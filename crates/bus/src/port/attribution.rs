//! Which org a message to the bus is charged to, read from the physical names in it.
//!
//! This decides only whose turn a message takes, never what it may reach. Everything that concerns
//! one stream has the same org, so calls on a stream keep their order.

use buslane_wire::MessageRef;
use buslane_wire::jetstream::{ACK_PREFIX, API_PREFIX};
use serde::Deserialize;

use crate::names::links::FOR_REQUEST;

/// `None` is the platform. A scratch namespace counts as its org.
pub(super) fn org_of<'a>(message: &MessageRef<'a>) -> Option<&'a str> {
    let subject = message.subject;
    let namespace = if let Some(rest) = subject.strip_prefix(ACK_PREFIX) {
        of_stream(first_token(rest))
    } else if let Some(operation) = subject.strip_prefix(API_PREFIX) {
        of_api_call(operation, message.payload)
    } else {
        of_subject(subject)
    }?;
    Some(before(b'+', namespace))
}

fn of_subject(subject: &str) -> Option<&str> {
    let root = first_token(subject);
    let second = first_token(subject.get(root.len() + 1..)?);
    match root {
        "pub" | "queue" => (!matches!(second, "*" | ">")).then_some(second),
        "$KV" | "$O" => of_stream(second),
        // `_INBOX.<connection>.request.<org>.<number>`
        "_INBOX" => match *Vec::from_iter(subject.split('.')) {
            [_, _, FOR_REQUEST, org, _] => Some(org),
            _ => None,
        },
        _ => None,
    }
}

/// Reads the name of a stream or a bucket.
fn of_stream(name: &str) -> Option<&str> {
    let mut prefixes = ["q-", "t-", "KV_t-", "OBJ_t-"].into_iter();
    let rest = prefixes.find_map(|prefix| name.strip_prefix(prefix))?;
    rest.get(..rest.bytes().rposition(|byte| byte == b'-')?)
}

fn of_api_call<'a>(operation: &'a str, body: &'a [u8]) -> Option<&'a str> {
    #[derive(Deserialize)]
    struct Listing<'a> {
        subject: &'a str,
    }
    if matches!(operation, "STREAM.NAMES" | "STREAM.LIST") {
        return of_subject(serde_json::from_slice::<Listing<'_>>(body).ok()?.subject);
    }
    // The verbs are in capitals, and the stream follows them. A consumer's name comes only after
    // that, and must not be read: a tenant chooses it freely.
    let is_verb = |token: &&str| token.bytes().all(|byte| byte.is_ascii_uppercase());
    of_stream(operation.split('.').find(|token| !is_verb(token))?)
}

fn first_token(subject: &str) -> &str {
    before(b'.', subject)
}

/// For text this short, a plain loop is faster than `split_once`.
fn before(separator: u8, text: &str) -> &str {
    let end = text.bytes().position(|byte| byte == separator);
    end.map_or(text, |end| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BucketName, Key, QueueSpace, StreamName, Subject, org, qualify};

    fn charged(subject: &str, body: &str) -> Option<String> {
        org_of(&MessageRef::new(subject, body.as_bytes())).map(str::to_owned)
    }

    #[test]
    fn every_kind_of_request_is_charged_to_the_org_that_owns_its_names() {
        for name in ["acme", "ACME", "a-b", "t-a-", "q"] {
            let owner = org(name).unwrap();
            for namespace in [owner.scratch("x-y").unwrap(), owner] {
                let space: QueueSpace = qualify(&namespace, "s").unwrap();
                let bucket: BucketName = qualify(&namespace, "b").unwrap();
                let stream: StreamName = qualify(&namespace, "t-other-s").unwrap();
                let mut requests = Vec::new();
                for subject in [
                    qualify::<Subject>(&namespace, "a.b").unwrap(),
                    space.subject("m").unwrap(),
                    bucket.subject(&Key::new("t-other-k").unwrap()),
                ] {
                    let listing = format!(r#"{{"offset":0,"subject":"{subject}"}}"#);
                    requests.push(("$JS.API.STREAM.NAMES".to_owned(), listing.clone()));
                    requests.push(("$JS.API.STREAM.LIST".to_owned(), listing));
                    requests.push((subject.to_string(), String::new()));
                }
                for stream in [stream, space.stream(), bucket.stream()] {
                    let subjects = [
                        format!("$JS.API.STREAM.PURGE.{stream}"),
                        format!("$JS.API.STREAM.MSG.GET.{stream}"),
                        format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.t-other-c"),
                        format!("$JS.ACK.{stream}.t-other-c.1.2.3.4.5"),
                    ];
                    requests.extend(subjects.map(|subject| (subject, String::new())));
                }
                for (subject, body) in requests {
                    assert_eq!(charged(&subject, &body).as_deref(), Some(name), "{subject}");
                }
            }
        }
    }

    #[test]
    fn the_platforms_requests_are_charged_to_no_org() {
        for (subject, body) in [
            ("billing.acme", ""),
            ("pub", ""),
            ("$KV.registry.t-acme-x", ""),
            ("$JS.API.INFO", ""),
            ("$JS.API.STREAM.INFO.KV_registry", ""),
            ("$JS.API.STREAM.NAMES", r#"{"subject":"queue.*.>"}"#),
            ("$JS.API.STREAM.NAMES", r#"{"subject":"$KV.>"}"#),
            ("$JS.API.STREAM.LIST", "{}"),
        ] {
            assert_eq!(charged(subject, body), None, "{subject} {body}");
        }
    }
}
