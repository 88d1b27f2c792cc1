//! Consumer groups across instances, and what they count against.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;

use super::*;

/// The two codes on which a client looks for the coordinator and tries again.
const NO_COORDINATOR: [i16; 2] = [15, 16];

/// Its id and its generation.
type Member = (StrBytes, i32);

impl Kafka {
    /// Becomes the only member.
    async fn join(&mut self, group: &str) -> Member {
        let protocol = JoinGroupRequestProtocol::default().with_name("range".into());
        let join = (JoinGroupRequest::default().with_group_id(text(group).into()))
            .with_session_timeout_ms(120_000)
            .with_rebalance_timeout_ms(120_000)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        let joined = self.call(3, join).await;
        assert_eq!(joined.error_code, 0);
        let (id, generation) = (joined.member_id, joined.generation_id);
        let assignment = (SyncGroupRequestAssignment::default().with_member_id(id.clone()))
            .with_assignment("all".into());
        let sync = (SyncGroupRequest::default().with_group_id(text(group).into()))
            .with_member_id(id.clone())
            .with_generation_id(generation)
            .with_assignments(vec![assignment]);
        assert_eq!(self.call(3, sync).await.assignment, "all");
        (id, generation)
    }

    async fn heartbeat(&mut self, group: &str, (id, generation): &Member) -> i16 {
        let request = (HeartbeatRequest::default().with_group_id(text(group).into()))
            .with_member_id(id.clone())
            .with_generation_id(*generation);
        self.call(4, request).await.error_code
    }

    /// In partition 0.
    async fn commit(&mut self, group: &str, by: Option<&Member>, offset: i64) -> i16 {
        let (id, generation) = by.cloned().unwrap_or(("".into(), -1));
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC).into());
        let request = (OffsetCommitRequest::default().with_group_id(text(group).into()))
            .with_member_id(id)
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        self.call(8, request).await.topics[0].partitions[0].error_code
    }

    async fn committed(&mut self, group: &str) -> i64 {
        let topic = OffsetFetchRequestTopic::default().with_name(text(TOPIC).into());
        let request = (OffsetFetchRequest::default().with_group_id(text(group).into()))
            .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]));
        let answer = self.call(7, request).await;
        let partition = &answer.topics[0].partitions[0];
        assert_eq!((answer.error_code, partition.error_code), (0, 0));
        partition.committed_offset
    }
}

#[tokio::test]
async fn any_instance_serves_a_member_and_the_death_of_its_owner_costs_no_rebalance() {
    let (server, tenant, mut kafka) = start_with("").await;
    let mut owner = server.sibling().await;
    let member = Kafka::connect(&owner, &tenant).await.join("g").await;
    assert_eq!(kafka.heartbeat("g", &member).await, 0);
    assert_eq!(kafka.commit("g", Some(&member), 5).await, 0);
    let mut neighbour = Kafka::connect(&server, &server.tenant()).await;
    assert_eq!(neighbour.heartbeat("g", &member).await, 25);

    owner.kill().await;
    until("another owner", async || {
        let code = kafka.heartbeat("g", &member).await;
        assert!(code == 0 || NO_COORDINATOR.contains(&code), "{code}");
        code == 0
    })
    .await;
    assert_eq!(kafka.committed("g").await, 5);
    assert_eq!(kafka.commit("g", Some(&member), 6).await, 0);
    assert_eq!(kafka.committed("g").await, 6);
}

#[tokio::test]
async fn a_commit_outlives_a_crash_but_not_its_topic() {
    let (mut server, tenant, mut kafka) = start_with("").await;
    assert_eq!(kafka.produce(0, vec![record("a"); 3]).await, Ok(0));
    assert_eq!(kafka.commit("g", None, 2).await, 0);
    server.kill().await;
    server.start_again().await;
    let mut kafka = Kafka::connect(&server, &tenant).await;
    assert_eq!(kafka.committed("g").await, 2);
    let topic = tenant.get("/v1/queue/topic/orders").await.expect(200);
    assert_eq!(topic["kafkaGroups"], json!([{"name": "g", "backlog": 1}]));
    let (url, token) = (&server.api, &tenant.token);
    let grow = [
        "topic",
        "set",
        TOPIC,
        "--partitions",
        "3",
        "--url",
        url,
        "--token",
        token,
    ];
    let shown = run(&server, &grow).await
        + &run(&server, &[&["topic", "get", TOPIC], &grow[5..]].concat()).await;
    let words = Vec::from_iter(shown.split_whitespace())
        .join(" ")
        .to_lowercase();
    assert!(
        words.contains("partitions 3") && words.ends_with("kafka-group backlog g 1"),
        "{shown}"
    );
    tenant.delete("/v1/queue/topic/orders").await.expect(204);
    assert_eq!(kafka.create(TOPIC, 1).await, 0);
    assert_eq!(kafka.committed("g").await, -1);
}

#[tokio::test]
async fn a_group_counts_as_a_consumer_and_goes_with_its_org() {
    let (server, tenant, mut kafka) = start_with("consumers = 1").await;
    assert_eq!(kafka.commit("g", None, 1).await, 0);
    assert_eq!(kafka.commit("second", None, 1).await, POLICY_VIOLATION);
    assert_eq!(kafka.commit("g", None, 2).await, 0);
    assert_eq!(used(&tenant, "consumers").await, 1);
    let sequenced = Record {
        producer_id: 7,
        producer_epoch: 0,
        sequence: 0,
        ..record("a")
    };
    assert_eq!(kafka.produce(0, vec![sequenced]).await, Ok(0));
    drop(kafka);
    run(&server, &["org", "delete", &tenant.org]).await;
    let left = deletion::streams_on_the_bus(&server, &tenant.org).await;
    assert_eq!(left, [] as [&str; 0]);
}

#[tokio::test]
async fn a_member_joins_while_idle_fetches_use_up_the_parked_quota() {
    let (server, tenant, mut idle) = start_with("parked_requests = 1").await;
    let fetching = async {
        loop {
            idle.call(12, Kafka::fetching(0, 0, 30_000)).await;
        }
    };
    let joining = async {
        let is_parked = async || used(&tenant, "parked_requests").await == 1;
        until("the fetch to wait", is_parked).await;
        Kafka::connect(&server, &tenant).await.join("g").await;
        assert!(is_parked().await);
    };
    tokio::select! {
        () = fetching => {}
        () = joining => {}
    }
}
