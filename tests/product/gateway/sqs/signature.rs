//! Key pairs and signatures.

use time::Duration;

use super::*;

fn assert_mismatch(reply: Reply) {
    assert_eq!(reply.status, 403, "{reply:?}");
    assert!(reply.text.contains("SignatureDoesNotMatch"), "{reply:?}");
}

#[tokio::test]
async fn each_signed_part_is_checked_and_a_refusal_changes_nothing() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    let input = json!({"QueueUrl": "jobs", "MessageBody": "a"});
    let unsigned = Draft::json(&jobs.sqs, "SendMessage", input).header("x-own", "1");
    let good = unsigned.clone().parameter("a", "1").signed();
    let later = Draft {
        time: good.time + Duration::SECOND,
        ..good.clone()
    };
    let authorized = |from: &str, to: &str| {
        let edited = good.headers["authorization"].replace(from, to);
        good.clone().header("authorization", &edited)
    };
    let without = |name: &str| {
        let mut draft = unsigned.clone();
        let value = draft.headers.remove(name).unwrap();
        draft.signed().header(name, &value)
    };
    let mut wrong_secret = unsigned.clone();
    wrong_secret.sqs.secret = Sqs::new(&jobs.sqs.http, json!({})).await.secret;
    for altered in [
        Draft {
            method: Method::PUT,
            ..good.clone()
        },
        Draft {
            path: "/other".into(),
            ..good.clone()
        },
        Draft {
            body: br#"{"QueueUrl":"jobs","MessageBody":"b"}"#.into(),
            ..good.clone()
        },
        good.clone().parameter("a", "2"),
        good.clone().parameter("b", ""),
        good.clone().header("host", "other.invalid"),
        good.clone().header("x-own", "2"),
        good.clone().header("x-amz-target", "AmazonSQS.DeleteQueue"),
        good.clone().header("x-amz-date", &later.stamp()),
        authorized("eu-west-1", "eu-west-2"),
        authorized("/sqs/", "/sns/"),
        authorized(";x-own", ""),
        authorized("Signature=", "Signature=00"),
        without("host"),
        without("x-amz-target"),
        unsigned
            .clone()
            .signed_as_it_is()
            .header("x-amz-date", &unsigned.stamp()),
        Draft {
            body_hash: Some("UNSIGNED-PAYLOAD"),
            ..unsigned.clone()
        }
        .header("x-amz-content-sha256", "UNSIGNED-PAYLOAD")
        .signed(),
        wrong_secret.signed(),
    ] {
        assert_mismatch(altered.send().await);
    }
    assert_eq!(jobs.counts().await, [0, 0, 0]);
    good.header("x-amz-security-token", "ignored")
        .send()
        .await
        .expect(200);
    assert_refused(unsigned.send().await, 403, "MissingAuthenticationToken");
}

#[tokio::test]
async fn a_header_is_good_for_fifteen_minutes_and_a_url_for_an_hour_at_most() {
    let (_server, sqs) = start_with("").await;
    let aged = |minutes| {
        let mut draft = Draft::form(&sqs, "").parameter("Action", "ListQueues");
        (draft.method, draft.time) = (Method::GET, draft.time - Duration::minutes(minutes));
        draft
    };
    for good in [
        aged(13).signed(),
        aged(-13).signed(),
        aged(58).presigned(86_400),
    ] {
        good.send().await.expect(200);
    }
    for bad in [
        aged(17).signed(),
        aged(-17).signed(),
        aged(62).presigned(86_400),
        aged(2).presigned(60),
        aged(2).presigned(60).parameter("X-Amz-Expires", "600"),
        aged(0).presigned(60).parameter("Action", "DeleteQueue"),
    ] {
        assert_mismatch(bad.send().await);
    }
}

#[tokio::test]
async fn a_key_id_is_no_token_and_cannot_be_edited() {
    let (_server, sqs) = start_with("").await;
    assert!(sqs.key_id.starts_with("BL") && sqs.key_id.len() <= 128 && sqs.secret.len() == 40);
    sqs.call("ListQueues", json!({})).await.expect(200);
    sqs.http
        .with_token(&sqs.key_id)
        .get("/v1/token")
        .await
        .expect(401);
    let other = if &sqs.key_id[12..13] == "A" { "Q" } else { "A" };
    let edited = format!("{}{other}{}", &sqs.key_id[..12], &sqs.key_id[13..]);
    for key_id in [edited, "AKIAEXAMPLE".to_owned(), sqs.http.token.clone()] {
        let forged = Sqs {
            key_id,
            ..sqs.clone()
        };
        assert_refused(
            forged.call("ListQueues", json!({})).await,
            403,
            "InvalidClientTokenId",
        );
    }

    let asked = json!({"format": "aws", "prefix": "p".repeat(256)});
    let pair = sqs.http.post("/v1/token", asked).await.expect(200);
    assert_eq!(
        (items(&pair["warnings"]).len(), &pair["token"]),
        (2, &Value::Null)
    );
    Sqs::of(&sqs.http, &pair)
        .call("ListQueues", json!({}))
        .await
        .expect(200);
}

#[tokio::test]
async fn a_waiting_receive_ends_when_its_pair_or_its_parent_is_revoked_or_it_expires() {
    let (server, jobs) = start_with_queue(json!({})).await;
    let parent = narrowed(&jobs.sqs.http, json!({})).await;
    let (own, child) = (jobs.sqs.clone(), Sqs::new(&parent, json!({})).await);
    for (sqs, revoked) in [(&own, &own.key_id), (&child, &parent.token)] {
        let waiting = sqs.queue("jobs").park().await;
        run(&server, &["token", "revoke", revoked]).await;
        assert_refused(waiting.await.unwrap(), 403, "InvalidClientTokenId");
        assert_refused(
            sqs.call("ListQueues", json!({})).await,
            403,
            "InvalidClientTokenId",
        );
    }
    let brief = Sqs::new(&jobs.sqs.http, json!({"ttl": "2s"}))
        .await
        .queue("jobs");
    for _ in 0..2 {
        let receive = brief.call("ReceiveMessage", json!({"WaitTimeSeconds": 20}));
        assert_refused(receive.await, 403, "ExpiredToken");
    }
}

#[tokio::test]
async fn the_commands_pair_outlives_a_restart_and_a_rotation_but_not_its_key() {
    let mut server = Server::start().await;
    let org = unique("org");
    let mint = async |server: &Server| {
        let printed = run(server, &["token", "--org", &org, "--format", "aws"]).await;
        Sqs::of(
            &server.anonymous(),
            &serde_json::from_str(&printed).unwrap(),
        )
    };
    let old = mint(&server).await;
    old.create("jobs", json!({})).await;
    server.restart().await;
    run(&server, &["key", "rotate"]).await;
    let new = mint(&server).await;
    assert_eq!(
        (new.names().await, old.names().await.len()),
        (vec!["jobs".into()], 1)
    );
    run(&server, &["key", "retire"]).await;
    let is_refused = async || old.call("ListQueues", json!({})).await.status == 403;
    until("the retired key to be refused", is_refused).await;
    assert_eq!(new.names().await, ["jobs"]);
}

#[tokio::test]
async fn a_suspended_org_is_denied_until_it_is_resumed() {
    let (server, jobs) = start_with_queue(json!({})).await;
    let (sqs, waiting) = (&jobs.sqs, jobs.park().await);
    server.set_suspended(&sqs.http.org, true).await;
    assert_refused(waiting.await.unwrap(), 403, "AccessDenied");
    assert_refused(sqs.call("ListQueues", json!({})).await, 403, "AccessDenied");
    server.set_suspended(&sqs.http.org, false).await;
    let answer = sqs.call("ListQueues", json!({})).await;
    assert_eq!(
        answer.headers["x-request-id"],
        answer.headers["x-amzn-requestid"]
    );
    answer.expect(200);
}
