//! The Kafka port, through raw requests. `interop/kafka` has the real clients, and every version.

mod groups;
mod port;
mod records;

use bytes::{BufMut as _, Bytes};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{
    Decodable as _, Encodable as _, HeaderVersion as _, Request, StrBytes,
};
use kafka_protocol::records::*;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};
use tokio::net::TcpStream;

use super::*;

const TOPIC: &str = "orders";
const POLICY_VIOLATION: i16 = 44;

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// One connection.
struct Kafka(Box<dyn Socket>);

fn with_kafka_port() -> Builder {
    with_triggers().env("BUSLANE_KAFKA_PORT", "0")
}

/// The org has [`TOPIC`], with two partitions.
async fn start_with(quotas: &str) -> (Server, Client, Kafka) {
    let builder = with_kafka_port().config(format!("[quotas]\n{quotas}"));
    let server = builder.start().await;
    let tenant = server.tenant();
    let mut kafka = Kafka::connect(&server, &tenant).await;
    assert_eq!(kafka.create(TOPIC, 2).await, 0);
    (server, tenant, kafka)
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn record(value: &str) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: -1,
        producer_epoch: -1,
        timestamp_type: TimestampType::Creation,
        offset: 0,
        sequence: -1,
        timestamp: 1_700_000_000_000,
        key: None,
        value: Some(text(value).into_bytes()),
        headers: Default::default(),
    }
}

fn values(records: &[Record]) -> Vec<&str> {
    let values = records.iter().map(|it| it.value.as_deref().unwrap());
    values.map(|it| str::from_utf8(it).unwrap()).collect()
}

impl Kafka {
    async fn connect(server: &Server, tenant: &Client) -> Self {
        let socket = TcpStream::connect(&server.kafka_port).await.unwrap();
        Self::log_in(socket, tenant).await
    }

    async fn log_in(socket: impl Socket + 'static, tenant: &Client) -> Self {
        let mut kafka = Self(Box::new(socket));
        let handshake = SaslHandshakeRequest::default().with_mechanism("PLAIN".into());
        assert_eq!(kafka.call(1, handshake).await.error_code, 0);
        let credential = format!("\0user\0{}", tenant.token).into();
        let login = SaslAuthenticateRequest::default().with_auth_bytes(credential);
        assert_eq!(kafka.call(2, login).await.error_code, 0);
        kafka
    }

    async fn call<R: Request>(&mut self, version: i16, request: R) -> R::Response {
        self.send(version, &request).await;
        self.answer::<R>(version).await.expect("an answer")
    }

    async fn send<R: Request>(&mut self, version: i16, request: &R) {
        let header = (RequestHeader::default().with_request_api_key(R::KEY))
            .with_request_api_version(version);
        let (mut body, mut frame) = (Vec::new(), Vec::new());
        header
            .encode(&mut body, R::header_version(version))
            .unwrap();
        request.encode(&mut body, version).unwrap();
        frame.put_u32(body.len() as u32);
        frame.append(&mut body);
        self.0.write_all(&frame).await.unwrap();
        self.0.flush().await.unwrap();
    }

    /// `None` if the connection is closed.
    async fn answer<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let length = within("an answer", self.0.read_u32()).await.ok()?;
        let mut frame = vec![0; length as usize];
        self.0.read_exact(&mut frame).await.unwrap();
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        Some(R::Response::decode(&mut frame, version).unwrap())
    }

    async fn create(&mut self, name: &str, partitions: i32) -> i16 {
        let topic = (CreatableTopic::default().with_name(text(name).into()))
            .with_num_partitions(partitions)
            .with_replication_factor(-1);
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        self.call(7, request).await.topics[0].error_code
    }

    /// Gives the first offset, or the error's code.
    async fn produce(&mut self, partition: i32, records: Vec<Record>) -> Result<i64, i16> {
        self.send(9, &Self::producing(partition, records)).await;
        self.produced().await
    }

    fn producing(partition: i32, mut records: Vec<Record>) -> ProduceRequest {
        let first = records[0].sequence;
        for (index, record) in (0..).zip(&mut records) {
            (record.offset, record.sequence) = (index.into(), first + index);
        }
        let (mut batch, compression) = (Vec::new(), Compression::None);
        let options = RecordEncodeOptions {
            version: 2,
            compression,
        };
        RecordBatchEncoder::encode(&mut batch, &records, &options).unwrap();
        let data = PartitionProduceData::default().with_index(partition);
        let topic = (TopicProduceData::default().with_name(text(TOPIC).into()))
            .with_partition_data(vec![data.with_records(Some(batch.into()))]);
        let request = ProduceRequest::default().with_acks(-1);
        request.with_topic_data(vec![topic])
    }

    async fn produced(&mut self) -> Result<i64, i16> {
        let answer = self.answer::<ProduceRequest>(9).await.unwrap();
        let answer = &answer.responses[0].partition_responses[0];
        match answer.error_code {
            0 => Ok(answer.base_offset),
            code => Err(code),
        }
    }

    fn fetching(partition: i32, offset: i64, wait_ms: i32) -> FetchRequest {
        let partition = (FetchPartition::default().with_partition(partition))
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(text(TOPIC).into());
        (FetchRequest::default().with_max_wait_ms(wait_ms))
            .with_min_bytes(1)
            .with_topics(vec![topic.with_partitions(vec![partition])])
    }

    async fn fetch(&mut self, partition: i32, offset: i64) -> Vec<Record> {
        self.send(12, &Self::fetching(partition, offset, 0)).await;
        self.fetched().await
    }

    async fn fetched(&mut self) -> Vec<Record> {
        let mut answer = self.answer::<FetchRequest>(12).await.unwrap();
        let partition = &mut answer.responses[0].partitions[0];
        assert_eq!(partition.error_code, 0);
        let batches = RecordBatchDecoder::decode_all(partition.records.as_mut().unwrap());
        (batches.unwrap().into_iter().flat_map(|it| it.records)).collect()
    }
}
