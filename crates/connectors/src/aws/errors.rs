//! Tells a message that SQS or SNS will never take from a request that may succeed later.

use buslane_queue::connector::Failure;
use serde::Deserialize;

/// The codes that fault a message. `SenderFault` does not: it is also set for throttling and for
/// a missing permission.
const PERMANENT: [&str; 6] = [
    "InvalidParameter",
    "InvalidMessageContents",
    "InvalidAttribute",
    "ParameterValueInvalid",
    "BatchRequestTooLong",
    "ValidationError",
];
const MAX_REASON_LENGTH: usize = 400;

/// The answer to a batch.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Answers {
    pub(super) successful: Vec<Entry>,
    pub(super) failed: Vec<Entry>,
}

/// What an answer says of one entry, or of a request that failed whole.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Entry {
    id: String,
    #[serde(alias = "__type")]
    code: String,
    #[serde(alias = "message")]
    message: Option<String>,
}

impl Answers {
    pub(super) fn outcome(&self, number: usize) -> Result<(), Failure> {
        let id = number.to_string();
        if self.successful.iter().any(|entry| entry.id == id) {
            return Ok(());
        }
        let failed = self.failed.iter().find(|entry| entry.id == id);
        Err(failed.map_or_else(
            || Failure::refused("an entry got no answer"),
            Entry::failure,
        ))
    }
}

impl Entry {
    fn failure(&self) -> Failure {
        // SQS puts a namespace before the code.
        let code = self.code.rsplit(['#', '.']).next().unwrap_or_default();
        let reason = format!("{code}: {}", self.message.as_deref().unwrap_or_default());
        let reason = reason.chars().take(MAX_REASON_LENGTH).collect();
        match PERMANENT.iter().any(|start| code.starts_with(start)) {
            true => Failure::Rejected(reason),
            false => Failure::Refused(reason),
        }
    }
}

/// [`Failure::Rejected`], if that is what the body of an error means. SQS writes JSON, and SNS XML.
pub(super) fn rejection(body: &[u8]) -> Option<Failure> {
    let error: Option<Entry> = serde_json::from_slice(body).ok();
    #[cfg(feature = "sns")]
    let error = error.or_else(|| {
        #[derive(Deserialize)]
        struct Response {
            #[serde(rename = "Error")]
            error: Entry,
        }
        let response: Response = quick_xml::de::from_reader(body).ok()?;
        Some(response.error)
    });
    Some(error?.failure()).filter(|failure| matches!(failure, Failure::Rejected(_)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_fault_of_the_message_is_permanent() {
        let failed =
            |id, code| json!({"Id": id, "Code": code, "Message": "why", "SenderFault": true});
        let answers = json!({
            "Successful": [{"Id": "0"}],
            "Failed": [failed("1", "InvalidMessageContents"), failed("2", "RequestThrottled")],
        });
        let answers: Answers = serde_json::from_value(answers).expect("readable");
        let expected = [
            Ok(()),
            Err(Failure::Rejected("InvalidMessageContents: why".to_owned())),
            Err(Failure::refused("RequestThrottled: why")),
            Err(Failure::refused("an entry got no answer")),
        ];
        assert_eq!([0, 1, 2, 3].map(|number| answers.outcome(number)), expected);
    }

    #[test]
    fn a_whole_request_is_rejected_in_either_form() {
        let rejected = Some(Failure::Rejected("InvalidParameterValue: why".to_owned()));
        let json =
            br#"{"__type":"com.amazon.coral.service#InvalidParameterValue","message":"why"}"#;
        assert_eq!(rejection(json), rejected);
        assert_eq!(rejection(br#"{"__type":"x#QueueDoesNotExist"}"#), None);
        if cfg!(feature = "sns") {
            let xml =
                b"<ErrorResponse><Error><Type>Sender</Type><Code>InvalidParameterValue</Code>\
                <Message>why</Message></Error><RequestId>1</RequestId></ErrorResponse>";
            assert_eq!(rejection(xml), rejected);
        }
    }
}
