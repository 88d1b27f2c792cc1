//! The two protocols: errors, empty lists, checksums, URLs, and what is refused by name.

use super::*;

async fn form(sqs: &Sqs, body: &str) -> Reply {
    Draft::form(sqs, body).signed().send().await
}

#[tokio::test]
async fn an_error_has_its_new_name_in_json_and_its_old_one_in_the_header_and_in_xml() {
    let (_server, sqs) = start_with("").await;
    let old = "AWS.SimpleQueueService.NonExistentQueue";
    let json = sqs.call("GetQueueUrl", json!({"QueueName": "none"})).await;
    assert_eq!(json.headers["x-amzn-query-error"], format!("{old};Sender"));
    assert_eq!(json.headers["content-type"], "application/x-amz-json-1.0");
    let xml = form(&sqs, "Action=GetQueueUrl&QueueName=none").await;
    assert!(
        xml.text
            .contains(&format!("<Error><Type>Sender</Type><Code>{old}</Code>"))
    );
    for reply in [&json, &xml] {
        assert!(
            reply.headers.contains_key("date") && reply.headers["x-amzn-requestid"].len() == 36
        );
    }
    assert_refused(json, 400, "QueueDoesNotExist");
    let quoted = form(&sqs, "Action=%3Cb%3E%00").await;
    assert!(
        quoted
            .text
            .contains("<Code>InvalidAction</Code><Message>&lt;b&gt;\u{fffd}")
    );
    assert_eq!(sqs.names().await, [] as [&str; 0]);
}

#[tokio::test]
async fn an_empty_list_is_left_out_where_amazon_leaves_it_out() {
    let (_server, sqs) = start_with("").await;
    assert_eq!(sqs.call("ListQueues", json!({})).await.text, "{}");
    let jobs = sqs.create("jobs", json!({})).await;
    for action in ["ReceiveMessage", "ListQueueTags", "GetQueueAttributes"] {
        assert_eq!(jobs.call(action, json!({})).await.text, "{}");
    }
    let sent = jobs
        .batch("SendMessageBatch", [json!({"MessageBody": "a"})])
        .await;
    assert_eq!(sent.expect(200).get("Failed"), None);
    let entry =
        json!({"ReceiptHandle": jobs.await_one().await["ReceiptHandle"], "VisibilityTimeout": 9});
    for action in ["ChangeMessageVisibilityBatch", "DeleteMessageBatch"] {
        let answer = jobs.batch(action, [entry.clone()]).await.expect(200);
        assert_eq!(answer, json!({"Successful": [{"Id": "0"}], "Failed": []}));
    }
}

#[tokio::test]
async fn checksums_cover_whole_types_raw_bytes_and_only_the_attributes_that_are_shown() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    let attributes = json!({
        "b.id": {"DataType": "Number.java.lang.Long", "StringValue": "7"},
        "a": {"DataType": "Binary.gif", "BinaryValue": "AP8="},
        "nats-note": {"DataType": "String", "StringValue": "é\r\n"},
    });
    let trace = json!({"AWSTraceHeader": {"DataType": "String", "StringValue": "Root=1"}});
    let more = json!({"MessageAttributes": attributes, "MessageSystemAttributes": trace});
    let sent = jobs.send_with("€ <\r\n>", more).await.expect(200);
    assert_eq!(sent["MD5OfMessageBody"], "2da7429d1e3ba5110c98d324cf901677");
    assert_eq!(
        sent["MD5OfMessageAttributes"],
        "d67dcfae7cd3f383bf216560d5d4d700"
    );
    assert_eq!(
        sent["MD5OfMessageSystemAttributes"],
        "d6619b3d47b81d3fc72c0db005a70eda"
    );

    let all = jobs.await_with(json!({"VisibilityTimeout": 0})).await;
    assert_eq!(
        (&all["MessageAttributes"], &all["MessageId"]),
        (&attributes, &sent["MessageId"])
    );
    assert_eq!(
        all["MD5OfMessageAttributes"],
        sent["MD5OfMessageAttributes"]
    );
    assert_eq!(all["Attributes"]["AWSTraceHeader"], "Root=1");
    let mut query = Draft::form(
        &jobs.sqs,
        "Action=ReceiveMessage&MessageAttributeName.1=b.*&WaitTimeSeconds=20",
    );
    query.path = format!("/{ACCOUNT}/jobs");
    let xml = query.signed().send().await.text;
    assert!(
        xml.contains("<Body>€ &lt;&#xD;\n&gt;</Body>") && !xml.contains("gif"),
        "{xml}"
    );
    assert!(
        xml.contains("<MD5OfMessageAttributes>0243b2901c93598a8758a36f9a00b4a5<"),
        "{xml}"
    );
}

#[tokio::test]
async fn a_queues_url_echoes_the_host_and_the_proxys_scheme_on_any_path() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    let mut draft = Draft::json(&jobs.sqs, "GetQueueUrl", json!({"QueueName": "jobs"}));
    draft.path = "/v1/queue/a%20b".into();
    let plain = draft.clone().signed().send().await.expect(200);
    assert_eq!(
        plain["QueueUrl"],
        format!("http://queues.invalid:81/{ACCOUNT}/jobs")
    );
    let proxied = draft
        .header("host", "[::1]")
        .signed()
        .header("x-forwarded-proto", "https");
    assert_eq!(
        proxied.send().await.json["QueueUrl"],
        format!("https://[::1]/{ACCOUNT}/jobs")
    );
    assert_eq!(jobs.attributes().await["QueueArn"], arn("jobs"));
}

#[tokio::test]
async fn what_is_not_supported_is_refused_by_name_and_changes_nothing() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    let before = jobs.attributes().await;
    for (name, value, code) in [
        ("Policy", "{}", "InvalidAttributeValue"),
        ("KmsMasterKeyId", "alias/a", "InvalidAttributeValue"),
        ("SqsManagedSseEnabled", "true", "InvalidAttributeValue"),
        (
            "RedriveAllowPolicy",
            r#"{"redrivePermission":"denyAll"}"#,
            "InvalidAttributeValue",
        ),
        ("VisibilityTimeout", "43201", "InvalidAttributeValue"),
        ("ContentBasedDeduplication", "true", "InvalidAttributeName"),
        ("QueueArn", "a", "InvalidAttributeName"),
        ("RedrivePolicy", "{", "InvalidParameterValue"),
    ] {
        let attributes = json!({"DelaySeconds": "5", name: value});
        let set = jobs.call("SetQueueAttributes", json!({"Attributes": attributes}));
        assert!(assert_refused(set.await, 400, code).contains(name));
        assert_refused(jobs.sqs.try_create("new", attributes).await, 400, code);
    }
    assert_eq!(
        (jobs.attributes().await, jobs.sqs.names().await.len()),
        (before, 1)
    );
    assert_refused(
        jobs.call("AddPermission", json!({})).await,
        400,
        "UnsupportedOperation",
    );
    assert_refused(jobs.call("Publish", json!({})).await, 400, "InvalidAction");
    let sns = Draft {
        service: "sns",
        ..Draft::json(&jobs.sqs, "ListQueues", json!({}))
    };
    assert_refused(sns.signed().send().await, 400, "InvalidAction");
}

#[tokio::test]
async fn a_malformed_batch_is_refused_whole_and_a_bad_entry_alone() {
    let (_server, jobs) = start_with_queue(json!({"MaximumMessageSize": "1024"})).await;
    let entry = |id: &str, bytes| json!({"Id": id, "MessageBody": "x".repeat(bytes)});
    for (entries, code) in [
        (vec![], "EmptyBatchRequest"),
        (vec![json!({}); 100_000], "TooManyEntriesInBatchRequest"),
        (vec![entry("a", 1); 2], "BatchEntryIdsNotDistinct"),
        (vec![entry("a.b", 1)], "InvalidBatchEntryId"),
        (
            vec![entry("a", 600_000), entry("b", 600_000)],
            "BatchRequestTooLong",
        ),
    ] {
        let batch = jobs.call("SendMessageBatch", json!({"Entries": entries}));
        assert_refused(batch.await, 400, code);
    }
    let entries = [
        entry("large", 1025),
        entry("fits", 1024),
        json!({"MessageBody": "\0"}),
        json!({"MessageBody": "a", "DelaySeconds": 901}),
        json!({"MessageBody": "a", "MessageDeduplicationId": "a"}),
        json!({"MessageBody": null}),
    ];
    let answer = jobs.batch("SendMessageBatch", entries).await.expect(200);
    let codes = Vec::from_iter(items(&answer["Failed"]).iter().map(|it| it["Code"].clone()));
    let invalid = "InvalidParameterValue";
    assert_eq!(
        codes,
        [
            invalid,
            "InvalidMessageContents",
            invalid,
            invalid,
            "MissingParameter"
        ]
    );
    assert_eq!(answer["Successful"][0]["Id"], "fits");
    jobs.await_counts([1, 0, 0]).await;
}
