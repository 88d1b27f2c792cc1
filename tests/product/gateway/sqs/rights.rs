//! Orgs, scopes and prefixes.

use super::*;

/// Each action on one queue, and the scopes beside `admin` that allow it.
const ACTIONS: [(&str, &[&str]); 18] = [
    ("SendMessage", &["publish"]),
    ("SendMessageBatch", &["publish"]),
    ("ReceiveMessage", &["consume"]),
    ("DeleteMessage", &["consume"]),
    ("DeleteMessageBatch", &["consume"]),
    ("ChangeMessageVisibility", &["consume"]),
    ("ChangeMessageVisibilityBatch", &["consume"]),
    ("GetQueueUrl", &["publish", "consume", "read"]),
    ("GetQueueAttributes", &["publish", "consume", "read"]),
    ("ListQueueTags", &["consume", "read"]),
    ("ListDeadLetterSourceQueues", &["consume", "read"]),
    ("ListMessageMoveTasks", &["consume", "read"]),
    ("StartMessageMoveTask", &[]),
    ("SetQueueAttributes", &[]),
    ("TagQueue", &[]),
    ("UntagQueue", &[]),
    ("PurgeQueue", &[]),
    ("DeleteQueue", &[]),
];

async fn is_denied(sqs: &Sqs, action: &str, name: &str) -> bool {
    let input = json!({"QueueName": name, "SourceArn": arn(name)});
    let reply = sqs.queue(name).call(action, input).await;
    reply.json["__type"] == "com.amazonaws.sqs#AccessDenied" && reply.status == 403
}

#[tokio::test]
async fn each_action_needs_its_scope_and_its_prefix_whether_or_not_the_queue_exists() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    let outsider = Sqs::new(&jobs.sqs.http, json!({"prefix": "mail"})).await;
    for scope in ["publish", "consume", "read"] {
        let sqs = Sqs::new(&jobs.sqs.http, json!({"scopes": [scope]})).await;
        for (action, allowed) in ACTIONS {
            for name in ["jobs", "none"] {
                let denied = is_denied(&sqs, action, name).await;
                assert_eq!(denied, !allowed.contains(&scope), "{scope} {action} {name}");
                assert!(is_denied(&outsider, action, name).await, "{action} {name}");
            }
        }
    }
    assert!(is_denied(&outsider, "CreateQueue", "jobs").await);

    let mail = outsider.create("mail", json!({})).await;
    assert_eq!(outsider.names().await, ["mail"]);
    let policy = |target| json!({"RedrivePolicy": json!({"deadLetterTargetArn": arn(target), "maxReceiveCount": 1}).to_string()});
    let into_mail = json!({"Attributes": policy("mail")});
    jobs.call("SetQueueAttributes", into_mail).await.expect(200);
    let sources = mail.call("ListDeadLetterSourceQueues", json!({})).await;
    assert_eq!(sources.json, json!({"queueUrls": []}));
    let task = json!({"SourceArn": arn("mail"), "DestinationArn": arn("jobs")});
    for reply in [
        outsider.try_create("mail2", policy("jobs")).await,
        mail.call("SetQueueAttributes", json!({"Attributes": policy("none")}))
            .await,
        outsider.call("StartMessageMoveTask", task).await,
    ] {
        assert_refused(reply, 403, "AccessDenied");
    }
}

#[tokio::test]
async fn a_producer_finds_and_creates_queues_but_learns_no_name_or_count() {
    let (_server, jobs) = start_with_queue(json!({"VisibilityTimeout": "5"})).await;
    let producer = Sqs::new(&jobs.sqs.http, json!({"scopes": ["publish"]})).await;
    let different = json!({"VisibilityTimeout": "1800"});
    let same_queue = producer.create("jobs", different.clone()).await;
    same_queue.send("a").await;
    jobs.await_counts([1, 0, 0]).await;
    assert_eq!(
        (same_queue.counts().await, producer.names().await),
        ([0; 3], vec![])
    );
    assert_eq!(jobs.attributes().await["VisibilityTimeout"], "5");
    assert_refused(
        jobs.sqs.try_create("jobs", different.clone()).await,
        400,
        "QueueNameExists",
    );
    jobs.sqs
        .create(
            "jobs",
            json!({"VisibilityTimeout": "5", "DelaySeconds": "0"}),
        )
        .await;

    let made = producer.create("new", different).await;
    assert_eq!(made.attributes().await["VisibilityTimeout"], "1800");
    let policy = json!({"deadLetterTargetArn": arn("jobs"), "maxReceiveCount": 1}).to_string();
    let redriving = producer.try_create("other", json!({"RedrivePolicy": policy}));
    assert_refused(redriving.await, 403, "AccessDenied");
    let reader = Sqs::new(&jobs.sqs.http, json!({"scopes": ["read"]})).await;
    assert!(is_denied(&reader, "CreateQueue", "other").await);
}

#[tokio::test]
async fn two_orgs_with_one_queue_name_share_nothing_and_a_handle_serves_only_its_queue() {
    let (server, ours) = start_with_queue(json!({})).await;
    let other = Sqs::new(&server.tenant(), json!({})).await;
    assert_refused(
        other.queue("jobs").send_with("a", json!({})).await,
        400,
        "QueueDoesNotExist",
    );
    let (theirs, sibling) = (
        other.create("jobs", json!({})).await,
        ours.sqs.create("b", json!({})).await,
    );
    ours.send("ours").await;
    theirs.assert_nothing_visible().await;
    let message = ours.await_one().await;
    assert!(!format!("{message}{}", ours.attributes().await).contains(&ours.sqs.http.org));
    let forged =
        json!({"ReceiptHandle": format!("{}A", message["ReceiptHandle"].as_str().unwrap())});
    for (queue, handle) in [(&theirs, &message), (&sibling, &message), (&ours, &forged)] {
        assert_refused(queue.delete(handle).await, 404, "ReceiptHandleIsInvalid");
        assert_refused(queue.hide(handle, 0).await, 404, "ReceiptHandleIsInvalid");
    }
    theirs.call("DeleteQueue", json!({})).await.expect(200);
    assert_eq!(ours.counts().await, [0, 1, 0]);
}
