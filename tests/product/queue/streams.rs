//! Reading a topic without a lease: pages and server-sent events.

use buslane_api::identity::Keyring;
use futures_util::future::join_all;

use super::*;

on_every_storage!(
    pages_follow_one_another_and_move_no_group,
    history_turns_live_during_publishing_with_no_gap_or_repeat,
    a_live_reader_gets_only_new_messages_and_can_resume,
);

/// A client of server-sent events.
pub(super) struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
    last_id: Option<String>,
}

impl Events {
    pub(super) async fn open(topic: &Topic, query: &str, last_id: Option<&str>) -> Self {
        let path = format!("{}/stream?{query}", topic.path());
        let mut request = topic.tenant.0.request(Method::GET, &path);
        if let Some(id) = last_id {
            request = request.header("Last-Event-ID", id);
        }
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self {
            response,
            unread: Vec::new(),
            last_id: None,
        }
    }

    /// The data up to the next empty line, which may be none. `None` is the end of the stream.
    async fn block(&mut self) -> Option<String> {
        let mut searched = 0;
        let end = loop {
            let text = String::from_utf8_lossy(&self.unread[searched..]);
            if let Some(end) = text.find("\n\n") {
                break searched + end + 2;
            }
            searched = self.unread.len().saturating_sub(1);
            let chunk = within("an event", self.response.chunk()).await.unwrap()?;
            self.unread.extend_from_slice(&chunk);
        };
        let rest = self.unread.split_off(end);
        let block = String::from_utf8(std::mem::replace(&mut self.unread, rest)).unwrap();
        let mut data = Vec::new();
        for line in block.trim_end().split(['\n', '\r']) {
            match line.split_once(": ").unwrap() {
                ("id", id) => self.last_id = Some(id.to_owned()),
                ("data", line) => data.push(line),
                (field, _) => assert_eq!(field, ""),
            }
        }
        Some(data.join("\n"))
    }

    pub(super) async fn next(&mut self) -> Option<Value> {
        loop {
            let data = self.block().await?;
            if !data.is_empty() {
                let message: Value = serde_json::from_str(&data).unwrap();
                assert_eq!(self.last_id.as_deref(), message["offset"].as_str());
                return Some(message);
            }
        }
    }

    pub(super) async fn message(&mut self) -> Value {
        self.next().await.expect("the stream to go on")
    }
}

async fn pages_follow_one_another_and_move_no_group(_: &Server, jobs: Topic) {
    let page = async |query: &str, after: &Value| {
        let query = format!("{query}&after={}", text(&after["next"]));
        jobs.read(&query).await.expect(200)
    };
    let empty = jobs.read("").await.expect(200);
    assert_eq!(empty["messages"], json!([]));
    jobs.publish_all(0..105).await;
    let first = page("", &empty).await;
    assert_eq!(payloads(list(&first["messages"])), Value::from_iter(0..100));
    let second = page("limit=3", &first).await;
    assert_eq!(payloads(list(&second["messages"])), json!([100, 101, 102]));
    let third = page("", &second).await;
    assert_eq!(payloads(list(&third["messages"])), json!([103, 104]));

    let began = SystemTime::now();
    let end = page("waitMs=100", &third).await;
    assert!(began.elapsed().unwrap() >= Duration::from_millis(100));
    assert_eq!(end, json!({"messages": [], "next": third["next"]}));
    let (waited, _) = tokio::join!(page("waitMs=30000", &end), jobs.publish("new"));
    assert_eq!(payloads(list(&waited["messages"])), json!(["new"]));

    assert_eq!(jobs.info().await["groups"], json!([]));
    assert_has(
        &jobs.take().await,
        json!({"payload": 0, "deliveryCount": 1}),
    );
}

async fn history_turns_live_during_publishing_with_no_gap_or_repeat(_: &Server, jobs: Topic) {
    const PUBLISHERS: usize = 4;
    const EACH: usize = 400;
    let publish = async |publisher: usize, range: std::ops::Range<usize>| {
        for first in range.step_by(10) {
            let batch = (first..first + 10).map(|index| json!([publisher, index]));
            jobs.publish_all(batch).await;
        }
    };
    join_all((0..PUBLISHERS).map(|publisher| publish(publisher, 0..100))).await;
    let publishing = join_all((0..PUBLISHERS).map(|publisher| publish(publisher, 100..EACH)));
    let reading = async {
        let mut events = Events::open(&jobs, "fromBeginning=true", None).await;
        let mut expected = [0; PUBLISHERS];
        for count in 1..=PUBLISHERS * EACH {
            let payload = events.message().await["payload"].take();
            let (publisher, index): (usize, usize) = serde_json::from_value(payload).unwrap();
            assert_eq!(index, expected[publisher]);
            expected[publisher] += 1;
            if count % 550 == 0 {
                let last_id = events.last_id.as_deref();
                events = Events::open(&jobs, "fromBeginning=true", last_id).await;
            }
        }
        events
    };
    let (_, mut events) = tokio::join!(publishing, reading);
    jobs.publish("last").await;
    assert_eq!(events.message().await["payload"], "last");
}

async fn a_live_reader_gets_only_new_messages_and_can_resume(_: &Server, jobs: Topic) {
    jobs.publish("old").await;
    let mut live = Events::open(&jobs, "", None).await;
    // It knows where it is before its first message, so it can resume from there too.
    assert_eq!(live.block().await.unwrap(), "");
    let start = live.last_id.clone().unwrap();

    // Line breaks between a payload's tokens must not end the event.
    let body = "{\"topic\": \"jobs\", \"payload\": [\n\n\"id: 7\",\r\r\n\"\\n\\n\"\r]}";
    let receipt = jobs.tenant.send(Method::POST, "/v1/queue/publish", body);
    receipt.await.expect(200);
    let message = live.message().await;
    assert_eq!(message["payload"], json!(["id: 7", "\n\n"]));
    assert_eq!(message, jobs.history().await[1]);
    let mut resumed = Events::open(&jobs, "", Some(&start)).await;
    assert_eq!(resumed.message().await, message);

    jobs.remove().await;
    jobs.publish("reborn").await;
    let mut resumed = Events::open(&jobs, "", live.last_id.as_deref()).await;
    assert_eq!(resumed.message().await["payload"], "reborn");
}

#[tokio::test]
async fn a_reader_that_stalls_misses_nothing_and_holds_up_nobody() {
    let (_server, jobs) = start().await;
    jobs.set(json!({})).await;
    let mut stalled = Events::open(&jobs, "", None).await;
    // More than a page and the sockets' buffers hold.
    let padding = "x".repeat(256 * 1024);
    for index in 0..48 {
        jobs.publish(json!([index, padding])).await;
    }
    let page = jobs.history().await.len();
    assert!((1..16).contains(&page), "{page}");
    for index in 0..48 {
        assert_eq!(stalled.message().await["payload"][0], index);
    }
}

#[tokio::test]
async fn streams_that_have_yet_to_read_one_message_are_charged_for_it_once() {
    let (_server, jobs) = start().await;
    jobs.set(json!({})).await;
    let mut streams = join_all((0..48).map(|_| Events::open(&jobs, "", None))).await;
    // A copy for each would be more than an org may leave unread, which ends streams and reads.
    let payload = "x".repeat(7 << 20);
    jobs.publish(payload.as_str()).await;
    for events in &mut streams {
        while !events.unread.ends_with(b"xxxx") {
            let chunk = within("the event to begin", events.response.chunk()).await;
            events
                .unread
                .extend(chunk.unwrap().expect("the stream to go on"));
        }
    }
    jobs.read("limit=1").await.expect(200);
    assert_eq!(streams[0].message().await["payload"], payload);
}

#[tokio::test]
async fn a_stream_ends_when_its_token_expires() {
    let (server, mut jobs) = start().await;
    jobs.set(json!({})).await;
    let (keyring, client) = (Keyring::open(&server.signing_key()), &mut jobs.tenant.0);
    let org = buslane_bus::org(&client.org).unwrap();
    client.token = keyring.unwrap().mint(&org, Duration::from_secs(1)).unwrap();
    let mut events = Events::open(&jobs, "", None).await;
    assert_eq!(within("the end", events.next()).await, None);
}
