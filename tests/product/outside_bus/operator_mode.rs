//! The chain of signed claims behind a NATS credentials file: operator, account, user.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;

use crate::harness::*;

pub(crate) struct OperatorMode {
    pub(crate) server_config: String,
    pub(crate) credentials: String,
}

impl OperatorMode {
    pub(crate) fn new() -> Self {
        let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
        let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
        let limits = json!({
            "subs": -1, "data": -1, "payload": -1, "conn": -1, "wildcards": true,
            "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1,
        });
        let operator_claims = sign(&operator, &operator, json!({"type": "operator"}));
        let system_claims = sign(&operator, &system, json!({"type": "account"}));
        let account_claims = sign(
            &operator,
            &account,
            json!({"type": "account", "limits": limits}),
        );
        let user_claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
        let user_claims = sign(&account, &user, user_claims);
        let (system, account, seed) = (
            system.public_key(),
            account.public_key(),
            user.seed().unwrap(),
        );
        Self {
            server_config: format!(
                "operator: {operator_claims}\nsystem_account: {system}\nresolver: MEMORY\n\
                 resolver_preload {{ {system}: {system_claims}, {account}: {account_claims} }}"
            ),
            credentials: format!(
                "-----BEGIN NATS USER JWT-----\n{user_claims}\n------END NATS USER JWT------\n\n\
                 -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
            ),
        }
    }
}

fn sign(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let claims =
        json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": nats});
    let text = [header, claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = URL_SAFE_NO_PAD.encode(issuer.sign(text.as_bytes()).unwrap());
    format!("{text}.{signature}")
}
