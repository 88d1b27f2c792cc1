//! A run as one workflow run on an OpenWOP host.
//!
//! Invariant: every attempt at one run has the same route, key and body, byte for byte. The host
//! then answers a repeat from its memory, and starts nothing. The route changes only once the host
//! has turned a request away and names another version.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use hyper::Method;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::client::Client;
use super::outcome::Outcome;
use crate::Message;
use crate::error::{Error, Result};

const VERSION_HEADER: &str = "openwop-version";
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const MAX_API_KEY_BYTES: usize = 4096;
const MAX_WORKFLOW_ID_BYTES: usize = 256;
const MAX_DISCOVERY_BYTES: usize = 1024 * 1024;
const MAX_ANSWER_BYTES: usize = 64 * 1024;
const UNSUPPORTED_VERSION: &str = "protocol_version_unsupported";
/// Some hosts mean "in flight" by this code and others "another body", so it gets a few tries.
const CONFLICT: &str = "idempotency_key_conflict";
const MAX_CONFLICTS: u8 = 5;
const MAX_RUNS_IN_CONFLICT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Version {
    V1,
    V2,
}

/// The version that a host speaks, if it says, or why it could not be asked.
pub(super) type Discovery = std::result::Result<Option<Version>, Outcome>;

pub(super) struct Host {
    authorization: HeaderValue,
    workflow_id: String,
    conflicts: Mutex<HashMap<String, u8>>,
}

pub(super) fn authorization(api_key: Option<&str>) -> Result<HeaderValue> {
    let key = api_key.ok_or_else(|| {
        Error::invalid("target.apiKey is required, and again whenever the host changes")
    })?;
    let is_valid = (1..=MAX_API_KEY_BYTES).contains(&key.len())
        && key.bytes().all(|byte| byte.is_ascii_graphic());
    match HeaderValue::try_from(format!("Bearer {key}")) {
        Ok(mut value) if is_valid => {
            value.set_sensitive(true);
            Ok(value)
        }
        _ => Err(Error::invalid(format!(
            "target.apiKey is 1 to {MAX_API_KEY_BYTES} ASCII characters without spaces"
        ))),
    }
}

pub(super) fn check_workflow_id(id: Option<&str>) -> Result<()> {
    if (1..=MAX_WORKFLOW_ID_BYTES).contains(&id.map_or(0, str::len)) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "target.workflowId is required, and is 1 to {MAX_WORKFLOW_ID_BYTES} bytes"
    )))
}

pub(super) async fn discover(client: &Client) -> Discovery {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Document {
        protocol_version: Option<String>,
        protocol_versions: Option<Vec<String>>,
    }
    let path = Some("/.well-known/openwop");
    let headers = common_headers(Version::V2);
    let answer = client.send(Method::GET, path, headers, Bytes::new());
    let answer = answer.await?;
    match answer.status() {
        200 => {}
        // The host refuses the version that the request names.
        406 => return Ok(Some(Version::V1)),
        status @ (408 | 429 | 500..) => return Err(Outcome::retry(status, answer.headers())),
        _ => return Ok(None),
    }
    let cut = || Outcome::outage("the host's discovery document is cut or above 1 MiB".to_owned());
    let body = answer.body(MAX_DISCOVERY_BYTES).await.ok_or_else(cut)?;
    let Ok(document) = serde_json::from_slice::<Document>(&body) else {
        return Ok(None);
    };
    Ok(match document.protocol_versions {
        Some(listed) if listed.iter().any(|one| one.starts_with("2.")) => Some(Version::V2),
        Some(_) => Some(Version::V1),
        None => document.protocol_version.map(|_| Version::V1),
    })
}

fn common_headers(version: Version) -> HeaderMap {
    let mut headers = HeaderMap::from_iter([(ACCEPT, JSON)]);
    if version == Version::V2 {
        headers.insert(VERSION_HEADER, HeaderValue::from_static("2.0"));
    }
    headers
}

impl Host {
    pub(super) fn new(api_key: Option<&str>, workflow_id: Option<&str>) -> Option<Self> {
        Some(Self {
            authorization: authorization(api_key).ok()?,
            workflow_id: workflow_id?.to_owned(),
            conflicts: Mutex::default(),
        })
    }

    /// `inputs` is what the pack's consume node puts out, and its schema allows no other key.
    pub(super) fn body(&self, message: &Message, handle: Option<&str>) -> Result<Bytes> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Body<'a> {
            workflow_id: &'a str,
            inputs: Inputs<'a>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Inputs<'a> {
            payload: &'a RawValue,
            message_id: &'a str,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            headers: &'a BTreeMap<String, String>,
        }
        /// A payload as every route shows it, less its `encoding`.
        #[derive(Deserialize)]
        struct Shown<'a> {
            #[serde(borrow)]
            payload: &'a RawValue,
        }
        let shown = serde_json::to_vec(&message.payload)?;
        let body = Body {
            workflow_id: &self.workflow_id,
            inputs: Inputs {
                payload: serde_json::from_slice::<Shown>(&shown)?.payload,
                message_id: handle.unwrap_or(&message.message_id),
                headers: &message.headers,
            },
        };
        Ok(serde_json::to_vec(&body)?.into())
    }

    /// `run_id` is hexadecimal.
    pub(super) async fn call(
        &self,
        client: &Client,
        version: Version,
        run_id: &str,
        (mut headers, body): (HeaderMap, Bytes),
    ) -> Reply {
        headers.extend(common_headers(version));
        headers.insert(CONTENT_TYPE, JSON);
        headers.insert(AUTHORIZATION, self.authorization.clone());
        let key = HeaderValue::try_from(run_id).expect("letters and digits");
        headers.insert("idempotency-key", key);
        let path = match version {
            Version::V1 => "/v1/runs",
            Version::V2 => "/runs",
        };
        let answer = match client.send(Method::POST, Some(path), headers, body).await {
            Ok(answer) => answer,
            Err(failure) => return Reply::from(Outcome::from(failure)),
        };
        let status = answer.status();
        let retry = Outcome::retry(status, answer.headers());
        let content = match status {
            200..300 | 400 | 404 | 409 => Content::of(answer.body(MAX_ANSWER_BYTES).await),
            _ => {
                answer.discard().await;
                Content::Unspecific
            }
        };
        let refused = |reason: &str| Outcome::Refused {
            error: format!("the target answered {status}, which is final"),
            reason: reason.to_owned(),
        };
        let names_version = matches!(&content, Content::Error(code) if code == UNSUPPORTED_VERSION);
        let refuses_version = matches!(status, 406 | 426) || (status == 400 && names_version);
        let outcome = match (status, &content) {
            (200..300, Content::Run) => {
                return Reply {
                    status: Some(status),
                    ..Outcome::Started.into()
                };
            }
            (200..300, _) => Outcome::outage(format!(
                "the target answered {status} without a runId or with over 64 KiB, so no run is known to have started"
            )),
            (401 | 403, _) => Outcome::Blocked(format!(
                "the target answered {status}: it does not accept the apiKey"
            )),
            _ if refuses_version => Outcome::Blocked(format!(
                "the target answered {status}: it does not accept the protocol version"
            )),
            (400 | 404, Content::Page) => no_host(status),
            (400 | 404 | 413 | 422, _) => refused(&format!("http_{status}")),
            (409, Content::Error(code)) => match code.as_str() {
                "idempotency_key_mismatch" | "idempotency_key_replay_mismatch" => refused(code),
                CONFLICT if self.has_conflicted_enough(run_id) => refused(code),
                _ => retry,
            },
            _ => retry,
        };
        Reply {
            outcome,
            status: Some(status),
            may_be_wrong_route: refuses_version
                || (status == 400 && content == Content::Page)
                || matches!(status, 200..400 | 403..=405 | 410 | 501),
            is_hosts_error: matches!(content, Content::Error(_)),
        }
    }

    /// Forgetting a count only gives a run more tries.
    fn has_conflicted_enough(&self, run_id: &str) -> bool {
        let mut conflicts = self.conflicts.lock();
        if conflicts.len() > MAX_RUNS_IN_CONFLICT {
            conflicts.clear();
        }
        let count = conflicts.remove(run_id).unwrap_or(0) + 1;
        if count < MAX_CONFLICTS {
            conflicts.insert(run_id.to_owned(), count);
        }
        count >= MAX_CONFLICTS
    }
}

/// What the body of an answer shows.
#[derive(Debug, PartialEq, Eq)]
enum Content {
    /// The protocol's success.
    Run,
    /// The protocol's error, with its code.
    Error(String),
    /// No body, or JSON of another shape.
    Unspecific,
    /// Text that is not JSON, such as a proxy's page, or a body that is cut or too long.
    Page,
}

impl Content {
    fn of(body: Option<Bytes>) -> Self {
        let Some(body) = body else { return Self::Page };
        if body.is_empty() {
            return Self::Unspecific;
        }
        let Ok(json) = serde_json::from_slice::<Value>(&body) else {
            return Self::Page;
        };
        let text = |field| json[field].as_str().filter(|text| !text.is_empty());
        // Web frameworks have an `error` field too, with a phrase in it.
        let is_code = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'.');
        match (text("error"), text("runId")) {
            (Some(code), _) if code.bytes().all(is_code) => Self::Error(code.to_owned()),
            (_, Some(_)) => Self::Run,
            _ => Self::Unspecific,
        }
    }
}

/// How a request for a run ended.
pub(super) struct Reply {
    pub(super) outcome: Outcome,
    /// `None` if there was no answer.
    pub(super) status: Option<u16>,
    /// Whether a host that has dropped this version, or its route, could answer so.
    pub(super) may_be_wrong_route: bool,
    is_hosts_error: bool,
}

impl From<Outcome> for Reply {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            status: None,
            may_be_wrong_route: false,
            is_hosts_error: false,
        }
    }
}

impl Reply {
    /// The outcome once a later discovery has found no other version. A refusal is final only if
    /// the host is known to have given it.
    pub(super) fn given(self, discovery: Discovery) -> Outcome {
        match (self.outcome, discovery) {
            (Outcome::Refused { .. }, Err(failure)) => failure,
            (Outcome::Refused { .. }, Ok(None)) if !self.is_hosts_error => no_host(404),
            (outcome, _) => outcome,
        }
    }
}

fn no_host(status: u16) -> Outcome {
    Outcome::outage(format!(
        "the target answered {status}, and not as an OpenWOP host does"
    ))
}
