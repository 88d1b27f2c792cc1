//! What the fuzz targets check: no input makes a parser panic, and what is accepted keeps its rules.

use std::time::{Duration, UNIX_EPOCH};

use buslane_queue::{TopicName, WorkQueueOptions, xml_safe};
use http::Request;

use crate::answer::{Protocol, RequestId, refusal};
use crate::error::Result;
use crate::input::{Entry, Input, MAX_ENTRIES};
use crate::message::{self, Rules, Selection};
use crate::signature::Signature;
use crate::{attributes, query};

/// A body of the JSON protocol.
pub fn json(body: &[u8]) {
    check(Input::from_json(body));
}

/// A body of the query protocol.
pub fn form(body: &[u8]) {
    check(query::parse("Action=Any", body).map(|(_, input)| input));
}

/// A request's target on the first line, and then a header on each. Returns the access key id.
pub fn signature(text: &[u8]) -> Option<String> {
    let mut lines = text.split(|byte| *byte == b'\n');
    let mut request = Request::post(lines.next()?);
    for line in lines {
        let mut parts = line.splitn(2, |byte| *byte == b':');
        request = request.header(parts.next()?, parts.next()?);
    }
    let (parts, ()) = request.body(()).ok()?.into_parts();
    // The start of 2027, which the dictionary names.
    let now = UNIX_EPOCH + Duration::from_secs(1_798_761_600);
    let signature = checked(Signature::read(&parts, now))?;
    assert!(!signature.matches(&parts, b"", "a secret that the input lacks"));
    Some(signature.access_key_id().to_owned())
}

fn check(input: Result<Input>) {
    let Some(mut input) = checked(input) else {
        return;
    };
    checked(Selection::new(&input));
    for name in ["plain", "ordered.fifo"] {
        let name = TopicName::new(name).expect("valid");
        checked(attributes::for_new(&name, &input.attributes.0));
    }
    let mut entries = std::mem::take(&mut input.entries.0);
    assert!(entries.len() <= MAX_ENTRIES + 1);
    entries.push(input.into_entry());
    entries.into_iter().for_each(check_message);
}

fn check_message(entry: Entry) {
    let (is_fifo, count) = (
        entry.message_group_id.is_some(),
        entry.message_attributes.0.len(),
    );
    let options = WorkQueueOptions::default();
    if let Some((message, checksums)) = checked(message::accept(entry, Rules { is_fifo, options }))
    {
        let (body, headers) = xml_safe::encode(message.payload.as_bytes(), &message.headers);
        assert_eq!(
            (body.as_bytes(), &headers),
            (message.payload.as_bytes(), &message.headers)
        );
        assert!(count <= MAX_ENTRIES && checksums.attributes.is_some() == (count > 0));
    }
}

/// A refusal may quote the input, and must be well-formed all the same.
fn checked<T>(outcome: Result<T>) -> Option<T> {
    let check = |error| {
        let id = RequestId::random();
        let json = refusal(&error, Protocol::Json, &id);
        let json: serde_json::Value = serde_json::from_slice(&json).expect("JSON");
        assert_eq!(json["message"], *error.message);
        let xml = String::from_utf8(refusal(&error, Protocol::Query, &id)).expect("UTF-8");
        assert!(xml_safe::is_text(&xml) && xml.matches('<').count() == 14);
    };
    outcome.map_err(check).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str = r#"{"Attributes": {"RedrivePolicy": "{\"maxReceiveCount\": \"1\"}"},
        "Entries": [{"MessageBody": "<a>\ud800", "DelaySeconds": 1}], "MessageBody": "b",
        "MessageAttributes": {"a": {"DataType": "Number.x", "StringValue": "1e3"}}}"#;
    const FORM: &str = "MessageBody=%3Cb&MessageAttribute.1.Name=a&Attribute.Name=%00\
        &MessageAttribute.1.Value.DataType=Binary&MessageAttribute.1.Value.BinaryValue=AA%3D%3D";
    const SIGNED: &str = "/a//b?c=%20\nhost:h\nx-amz-date:20270101T000000Z\nauthorization:\
        AWS4-HMAC-SHA256 Credential=key/20270101/r/sqs/aws4_request, \
        SignedHeaders=host;x-amz-date, Signature=00";

    #[test]
    fn edited_requests_are_read_or_refused_cleanly() {
        assert_eq!(signature(SIGNED.as_bytes()).as_deref(), Some("key"));
        let mut random = fastrand::Rng::with_seed(17);
        let parsers: [fn(&[u8]); 3] = [json, form, |text| drop(signature(text))];
        for (parse, valid) in parsers.into_iter().zip([JSON, FORM, SIGNED]) {
            for _ in 0..2000 {
                let mut edited = valid.as_bytes().to_vec();
                let [from, to] = [(); 2].map(|()| random.usize(..edited.len()));
                match random.u8(..3) {
                    0 => edited[to] = edited[from],
                    1 => edited[to] = random.u8(..),
                    _ => drop(edited.drain(from.min(to)..to)),
                }
                parse(&edited);
            }
        }
    }
}
