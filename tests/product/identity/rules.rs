//! The checks on a token's signature and claims.

use aws_lc_rs::hmac;

use super::issuer::{Key, base64, key_set};
use super::{acts_as, claims, issuer_config, now, org};
use crate::harness::*;

const ANY_ORG: &str = "orgs = ['*']";

fn trusting(keys: &[&Key], settings: &str) -> Builder {
    let config = issuer_config(&format!("jwks_file = 'keys.json'\n{settings}"));
    Server::builder()
        .embedded()
        .file("keys.json", key_set(keys))
        .config(config)
}

/// Signs each case's changes to the usual claims, and compares what the server makes of them.
async fn check<const N: usize>(settings: &str, cases: [(Value, Result<String, u16>); N]) {
    let key = Key::new("ES256");
    let server = trusting(&[&key], settings).start().await;
    for (changes, expected) in cases {
        let token = key.sign(&claims(changes.clone()));
        for attempt in ["first", "cached"] {
            assert_eq!(
                acts_as(&server, &token).await,
                expected,
                "{attempt}: {changes}"
            );
        }
    }
}

#[tokio::test]
async fn each_algorithm_verifies_and_notices_changed_claims() {
    let keys = [
        "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
    ]
    .map(Key::new);
    let server = trusting(&keys.each_ref(), ANY_ORG).start().await;
    let changed = base64(claims(json!({"orgs": [{"org": "other"}]})).to_string());
    for key in &keys {
        let token = key.sign(&claims(json!({})));
        assert_eq!(acts_as(&server, &token).await, org("acme"), "{}", key.jwk());
        let altered = token.replace(token.split('.').nth(1).unwrap(), &changed);
        assert_eq!(acts_as(&server, &altered).await, Err(401), "{}", key.jwk());
    }
}

#[tokio::test]
async fn only_the_named_key_and_its_own_algorithm_count() {
    let [rsa, curve, other] = ["RS256", "ES256", "ES256"].map(Key::new);
    let server = trusting(&[&rsa, &curve, &other], ANY_ORG).start().await;
    let claims = claims(json!({}));
    let unsigned = |algorithm| {
        let header = json!({"alg": algorithm, "kid": rsa.id});
        format!(
            "{}.{}",
            base64(header.to_string()),
            base64(claims.to_string())
        )
    };
    let public_key_as_secret = hmac::Key::new(hmac::HMAC_SHA256, rsa.jwk().to_string().as_bytes());
    let tag = hmac::sign(&public_key_as_secret, unsigned("HS256").as_bytes());
    let tokens = [
        curve.sign_under(&json!({"alg": "ES256"}), &claims),
        curve.sign_under(&json!({"alg": "ES256", "kid": other.id}), &claims),
        curve.sign_under(&json!({"alg": "ES256", "kid": "unknown"}), &claims),
        curve.sign_under(&json!({"alg": "ES384", "kid": curve.id}), &claims),
        curve.sign_under(
            &json!({"alg": "ES256", "kid": curve.id, "crit": ["x"]}),
            &claims,
        ),
        rsa.sign_under(&json!({"alg": "RS512", "kid": rsa.id}), &claims),
        format!("{}.", unsigned("none")),
        format!("{}.", unsigned("RS256")),
        format!("{}.{}", unsigned("HS256"), base64(tag)),
        format!("{}.extra", curve.sign(&claims)),
        "a.b.c".into(),
        "x".repeat(40_000),
        String::new(),
    ];
    for (index, token) in tokens.iter().enumerate() {
        assert_eq!(acts_as(&server, token).await, Err(401), "token {index}");
    }
}

#[tokio::test]
async fn every_key_that_is_listed_under_one_kid_verifies() {
    let [rsa, mut curve] = ["RS256", "ES256"].map(Key::new);
    curve.id = rsa.id.clone();
    let mut again = rsa.jwk();
    again["alg"] = json!("RS512");
    let keys = json!({"keys": [rsa.jwk(), again, curve.jwk()]}).to_string();
    let server = trusting(&[], ANY_ORG).file("keys.json", keys).start().await;
    for (key, algorithm, expected) in [
        (&rsa, "RS256", org("acme")),
        (&rsa, "RS512", org("acme")),
        (&curve, "ES256", org("acme")),
        (&rsa, "PS256", Err(401)),
    ] {
        let header = json!({"alg": algorithm, "kid": key.id});
        let token = key.sign_under(&header, &claims(json!({})));
        assert_eq!(acts_as(&server, &token).await, expected, "{algorithm}");
    }
}

#[tokio::test]
async fn another_claim_can_take_the_place_of_the_audience() {
    let cases = [
        (json!({"aud": null, "client_id": "bus"}), org("acme")),
        (json!({"aud": "bus", "client_id": "web"}), Err(401)),
        (json!({"aud": "bus"}), Err(401)),
    ];
    check("orgs = ['*']\naudience_claim = '/client_id'", cases).await;
    check(
        ANY_ORG,
        [(json!({"aud": null, "client_id": "bus"}), Err(401))],
    )
    .await;
}

#[tokio::test]
async fn a_whole_number_can_name_the_org_and_the_subject() {
    let cases = [
        (json!({"tenant": 42, "sub": 7}), org("42")),
        (json!({"tenant": u64::MAX}), org("18446744073709551615")),
        (json!({"tenant": 42.5}), Err(403)),
        (json!({"tenant": 1e30}), Err(403)),
        (json!({"tenant": true}), Err(403)),
    ];
    check("orgs = ['*']\norg_claim = '/tenant'", cases).await;
    check(
        "orgs = ['42']",
        [(json!({"orgs": [{"org": 42}]}), org("42"))],
    )
    .await;
}

#[tokio::test]
async fn a_key_is_valid_only_for_its_own_issuer() {
    let [first, second] = ["ES256", "ES256"].map(Key::new);
    let settings = "orgs = ['acme']\n[[issuers]]\nissuer = 'second'\naudiences = ['bus']\n\
                    orgs = ['*']\njwks_file = 'second.json'";
    let builder = trusting(&[&first], settings).file("second.json", key_set(&[&second]));
    let server = builder.start().await;
    for (key, issuer, expected) in [
        (&second, "second", org("acme")),
        (&first, "second", Err(401)),
        (&first, "buslane", Err(401)),
        (&first, "https://id.example/", Err(401)),
    ] {
        let token = key.sign(&claims(json!({"iss": issuer})));
        assert_eq!(acts_as(&server, &token).await, expected, "{issuer}");
    }
}

#[tokio::test]
async fn time_audience_and_subject_are_checked() {
    let cases = [
        (json!({"exp": now() - 5}), org("acme")),
        (json!({"exp": now() - 125}), Err(401)),
        (json!({"exp": null}), Err(401)),
        (json!({"exp": "never"}), Err(401)),
        (json!({"nbf": now() + 110}), org("acme")),
        (json!({"nbf": now() + 3000}), Err(401)),
        (json!({"nbf": "soon"}), Err(401)),
        (json!({"iss": null}), Err(401)),
        (json!({"aud": ["web", "bus"]}), org("acme")),
        (json!({"aud": "web"}), Err(401)),
        (json!({"aud": []}), Err(401)),
        (json!({"aud": null}), Err(401)),
        (json!({"sub": "", "preferred_username": "ada"}), org("acme")),
        (json!({"sub": null, "name": "Ada"}), org("acme")),
        (json!({"sub": "", "name": ""}), Err(401)),
    ];
    check(ANY_ORG, cases).await;
}

#[tokio::test]
async fn a_person_acts_as_their_first_org_and_a_machine_as_its_owner() {
    let cases = [
        (json!({"owner": "login"}), org("acme")),
        (
            json!({"orgs": [{"org": "First"}, {"org": "second"}]}),
            org("First"),
        ),
        (
            json!({"orgs": null, "type": "application", "owner": "robots"}),
            org("robots"),
        ),
        (
            json!({"orgs": [], "type": "application", "owner": "robots"}),
            org("robots"),
        ),
        (
            json!({"type": "application", "owner": "robots"}),
            org("acme"),
        ),
        (json!({"orgs": null, "owner": "login"}), Err(403)),
        (json!({"orgs": null, "type": "application"}), Err(403)),
        (
            json!({"orgs": "acme", "type": "application", "owner": "robots"}),
            Err(403),
        ),
        (
            json!({"orgs": [{"role": "owner"}, {"org": "second"}]}),
            Err(403),
        ),
        (json!({"orgs": [{"org": ""}]}), Err(403)),
        (json!({"orgs": [{"org": "a.b"}]}), Err(403)),
        (json!({"orgs": [{"org": "*"}]}), Err(403)),
        (json!({"orgs": [{"org": "x".repeat(65)}]}), Err(403)),
    ];
    check(ANY_ORG, cases).await;
}

#[tokio::test]
async fn a_narrowed_token_is_not_taken_for_a_full_one() {
    let only_consumes = json!({"buslane": {"scopes": ["consume"]}});
    let cases = [
        (only_consumes, Err(403)),
        (
            json!({"buslane": {"scopes": ["publish"], "prefix": "probe"}}),
            org("acme"),
        ),
        (
            json!({"buslane": {"scopes": ["publish"], "prefix": "other"}}),
            Err(403),
        ),
        (json!({"buslane": {"scope": ["publish"]}}), Err(403)),
        (json!({"buslane": "publish"}), Err(403)),
    ];
    check(ANY_ORG, cases).await;
}

#[tokio::test]
async fn an_issuer_is_trusted_only_for_its_listed_orgs() {
    let cases = [
        (json!({}), org("acme")),
        (json!({"orgs": [{"org": "ACME"}]}), Err(403)),
        (
            json!({"orgs": [{"org": "other"}, {"org": "acme"}]}),
            Err(403),
        ),
    ];
    check("orgs = ['acme', 'globex']", cases).await;
}

#[tokio::test]
async fn the_org_can_come_from_another_claim_or_be_fixed() {
    let cases = [
        (
            json!({"https://app/tenant": {"id": "globex"}}),
            org("globex"),
        ),
        (json!({"https://app/tenant": {"id": "unlisted"}}), Err(403)),
        (json!({"https://app/tenant": {"id": ["globex"]}}), Err(403)),
        (json!({}), Err(403)),
    ];
    let pointer = "orgs = ['acme', 'globex']\norg_claim = '/https:~1~1app~1tenant/id'";
    check(pointer, cases).await;
    check("org = 'initech'", [(json!({}), org("initech"))]).await;
}

#[tokio::test]
async fn a_cached_token_still_expires() {
    let key = Key::new("ES256");
    let server = trusting(&[&key], ANY_ORG).start().await;
    let token = eventually("a token to be accepted in its last seconds", async || {
        let token = key.sign(&claims(json!({"exp": now() - 118})));
        acts_as(&server, &token).await.is_ok().then_some(token)
    })
    .await;
    until("the token to expire", async || {
        acts_as(&server, &token).await == Err(401)
    })
    .await;
}

#[tokio::test]
async fn an_issuer_without_clear_limits_stops_start_up() {
    let key = Key::new("ES256");
    let twice = format!("{ANY_ORG}\n{}", issuer_config(ANY_ORG));
    for (settings, cause) in [
        ("", "orgs must list"),
        ("orgs = ['*', 'acme']", r#""*": an org is"#),
        ("org = 'a.b'", r#""a.b": an org is"#),
        ("org = 'a'\norgs = ['b']", "not among its orgs"),
        ("org = 'a'\norg_claim = '/b'", "not both"),
        ("orgs = ['*']\norg_claim = 'tenant'", "JSON pointer"),
        ("orgs = ['*']\naudience_claim = 'azp'", "JSON pointer"),
        ("orgs = ['*']\njwks_url = 'http://127.0.0.1'", "exactly one"),
        (
            "orgs = ['*']\naudience = 'bus'",
            "line 6: unknown field `audience`",
        ),
        (&twice, "already has this name"),
    ] {
        let log = trusting(&[&key], settings).refusal().await;
        assert!(log.contains(cause), "{settings}: {log}");
    }
    for (settings, cause) in [
        (
            "issuer = 'x'\norgs = ['*']\njwks_file = 'keys.json'",
            "audiences must list",
        ),
        ("issuer = 'buslane'", "already has this name"),
        (
            "issuer = 'x'\naudiences = ['a']\norg = 'a'\njwks_file = 'gone.json'",
            "gone.json",
        ),
        (
            "issuer = 'x'\naudiences = ['a']\norg = 'a'\njwks_url = 'id.example'",
            "not a URL",
        ),
    ] {
        let log = Server::builder()
            .config(format!("[[issuers]]\n{settings}"))
            .refusal()
            .await;
        assert!(log.contains(cause), "{settings}: {log}");
    }
    let log = trusting(&[], ANY_ORG).refusal().await;
    assert!(log.contains("no RSA, EC or Ed25519 signing key"), "{log}");
}

#[tokio::test]
async fn a_reload_changes_the_issuers_and_none_of_them_can_name_an_operator() {
    let key = Key::new("ES256");
    let server = trusting(&[&key], ANY_ORG).start().await;
    let token = key.sign(&claims(json!({})));
    assert_eq!(acts_as(&server, &token).await, org("acme"));
    let posing = key.sign(&claims(json!({"type": "operator", "sub": "operator"})));
    server
        .operator()
        .with_token(posing)
        .get("/v1/operator/orgs")
        .await
        .expect(403);

    server.write_config("");
    server.reload().await.expect(200);
    assert_eq!(acts_as(&server, &token).await, Err(401));
    server.write_config(&issuer_config(&format!(
        "jwks_file = 'keys.json'\n{ANY_ORG}"
    )));
    server.reload().await.expect(200);
    assert_eq!(acts_as(&server, &token).await, org("acme"));
}
