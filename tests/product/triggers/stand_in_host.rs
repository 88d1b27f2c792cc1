//! A stand-in for an OpenWOP host: discovery, and the creation of runs under idempotency keys.
//! It runs no workflows.

use std::sync::{Arc, Mutex};

use super::*;

pub(super) const API_KEY: &str = "key-of-the-host";

/// A fault that a test injects into a call.
pub(super) enum Fault {
    None,
    /// This answer, with no run started.
    Before(Answer),
    /// The run is started, but the caller gets a 502.
    LostAnswer,
    /// The run is started, and the answer waits.
    Held(Gate),
}

#[derive(Default)]
struct Memory {
    /// The body that came first under each route and key.
    keys: BTreeMap<(String, String), axum::body::Bytes>,
    /// The `inputs` of each run.
    runs: Vec<Value>,
    violations: Vec<String>,
}

pub(super) struct StandInHost {
    pub(super) target: Target,
    memory: Arc<Mutex<Memory>>,
}

pub(super) fn refusal(status: u16, code: &str) -> Answer {
    let body = json!({"error": code, "message": "the host's own words"});
    Answer::new(status, body.to_string())
}

impl StandInHost {
    /// `major` is the one protocol version that it speaks.
    pub(super) fn start(major: u8, fault: impl Fn(&Call) -> Fault + Send + Sync + 'static) -> Self {
        let memory = Arc::<Mutex<Memory>>::default();
        let shared = memory.clone();
        let target = Target::start(move |call| {
            let create = || shared.lock().unwrap().create(major, &call);
            let (answer, gate) = match call.route.as_str() {
                "GET /.well-known/openwop" => (discovery(major), None),
                _ => match fault(&call) {
                    Fault::None => (create(), None),
                    Fault::Before(answer) => (answer, None),
                    Fault::LostAnswer => {
                        create();
                        (Answer::status(502), None)
                    }
                    Fault::Held(gate) => (create(), Some(gate)),
                },
            };
            async move {
                if let Some(gate) = gate {
                    gate.pass().await;
                }
                answer
            }
        });
        Self { target, memory }
    }

    /// A trigger's `target`.
    pub(super) fn workflow(&self) -> Value {
        json!({"kind": "openwop", "url": self.target.url, "apiKey": API_KEY, "workflowId": "flow"})
    }

    /// The `inputs` of each run, after asserting that no request broke the protocol.
    pub(super) fn runs(&self) -> Vec<Value> {
        let memory = self.memory.lock().unwrap();
        assert_eq!(memory.violations, [""; 0]);
        memory.runs.clone()
    }

    pub(super) async fn await_runs(&self, count: usize) -> Vec<Value> {
        until(&format!("{count} runs"), async || {
            self.runs().len() >= count
        })
        .await;
        self.runs()
    }

    /// The calls that asked for a run.
    pub(super) fn attempts(&self) -> Vec<Call> {
        let calls = self.target.calls().into_iter();
        calls
            .filter(|call| call.route.starts_with("POST"))
            .collect()
    }
}

pub(super) fn discovery(major: u8) -> Answer {
    let document = match major {
        1 => json!({"protocolVersion": "1.0"}),
        _ => json!({"protocolVersions": ["2.1"], "preferredVersion": "2.1"}),
    };
    Answer::new(200, document.to_string())
}

impl Memory {
    fn create(&mut self, major: u8, call: &Call) -> Answer {
        let (route, version) =
            [("POST /v1/runs", ""), ("POST /runs", "2.0")][usize::from(major - 1)];
        let key = call.header("idempotency-key");
        let fields = call.json.as_object().cloned().unwrap_or_default();
        let is_valid = call.route == route
            && call.header("openwop-version") == version
            && call.header("content-type") == "application/json"
            && (32..=128).contains(&key.len())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && fields
                .keys()
                .collect::<BTreeSet<_>>()
                .into_iter()
                .eq(["inputs", "workflowId"]);
        if !is_valid {
            self.violations.push(format!("{call:?}"));
            return refusal(400, "validation_error");
        }
        if call.header("authorization") != format!("Bearer {API_KEY}") {
            return refusal(401, "unauthenticated");
        }
        if call.json["workflowId"] != "flow" {
            return refusal(404, "not_found");
        }
        let created = Answer::new(201, json!({"runId": key, "status": "pending"}).to_string());
        match self
            .keys
            .insert((route.into(), key.into()), call.body.clone())
        {
            None => {
                self.runs.push(call.json["inputs"].clone());
                created
            }
            Some(first) if first == call.body => {
                created.header("openwop-idempotent-replay", "true")
            }
            Some(_) => {
                self.violations.push(format!("another body: {call:?}"));
                refusal(409, "idempotency_key_mismatch")
            }
        }
    }
}
