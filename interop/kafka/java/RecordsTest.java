import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.stream.LongStream;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetOutOfRangeException;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RecordTooLargeException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Producing and fetching. */
class RecordsTest {
  @ParameterizedTest
  @ValueSource(strings = {"none", "gzip", "snappy", "lz4", "zstd"})
  void codec(String codec) throws Exception {
    var topic = Server.createTopic(1);
    // The batch spans several of each codec's blocks.
    var values = Server.numbered(0, 300).stream().map(value -> value.repeat(300)).toList();
    Server.send(
        Server.deal(topic, 1, values),
        Map.of("compression.type", codec, "batch.size", 500_000, "linger.ms", 1000));
    assertEquals(values, Server.values(Server.readToEnd(topic)));
  }

  @Test
  void theDefaultProducerKeepsOrderWithBatchesInFlight() throws Exception {
    var topic = Server.createTopic(1);
    var values = Server.numbered(0, 2000);
    var offsets = LongStream.range(0, 2000).boxed().toList();
    var reports = Server.send(Server.deal(topic, 1, values), Map.of("batch.size", 300));
    var records = Server.readToEnd(topic);
    assertEquals(values, Server.values(records));
    assertEquals(offsets, reports.stream().map(RecordMetadata::offset).toList());
    assertEquals(offsets, records.stream().map(ConsumerRecord::offset).toList());
  }

  @Test
  void acksZeroIsNotAnswered() throws Exception {
    var topic = Server.createTopic(1);
    var values = Server.numbered(0, 100);
    try (var producer = Server.producer(Map.of("acks", "0", "batch.size", 100));
        var consumer = Server.consumer(Map.of())) {
      Server.deal(topic, 1, values).forEach(producer::send);
      producer.flush();
      // A stray answer would be taken for this one's.
      assertEquals(2, producer.partitionsFor(Server.createTopic(2)).size());
      consumer.assign(List.of(new TopicPartition(topic, 0)));
      assertEquals(values, Server.values(Server.take(consumer, 100)));
    }
  }

  @Test
  void keysNullsHeadersAndTimestamps() throws Exception {
    var topic = Server.createTopic(1);
    List<Header> headers = List.of(
        new RecordHeader("z", new byte[] {-1, 0}),
        new RecordHeader("a", null),
        new RecordHeader("z", new byte[0]));
    var sent = List.of(
        new ProducerRecord<>(topic, 0, System.currentTimeMillis(), "ключ", "värde", headers),
        new ProducerRecord<String, String>(topic, 0, 0L, "tombstone", null),
        new ProducerRecord<String, String>(topic, 0, 1234L, null, ""),
        new ProducerRecord<>(topic, 0, 1233L, "", "null"));
    Server.send(sent);
    var records = Server.readToEnd(topic);
    records.forEach(each -> assertEquals(TimestampType.CREATE_TIME, each.timestampType()));
    assertEquals(
        sent,
        records.stream()
            .map(r -> new ProducerRecord<>(topic, 0, r.timestamp(), r.key(), r.value(), r.headers()))
            .toList());
  }

  @Test
  void partitionsKeepTheOrderOfEachKey() throws Exception {
    var topic = Server.createTopic(5);
    var sent = Server.numbered(0, 200).stream()
        .map(value -> new ProducerRecord<>(topic, "key" + value.charAt(value.length() - 1), value))
        .toList();
    var reports = Server.send(sent, Map.of("batch.size", 200));
    var records = Server.readToEnd(topic);
    assertEquals(200, records.size());
    for (var record : records) {
      var report = reports.get(Integer.parseInt(record.value()));
      assertEquals(report.partition(), record.partition());
      assertEquals(report.offset(), record.offset());
    }
    for (var key : sent.stream().map(ProducerRecord::key).distinct().toList()) {
      assertEquals(
          sent.stream().filter(each -> each.key().equals(key)).map(ProducerRecord::value).toList(),
          Server.values(records.stream().filter(each -> each.key().equals(key)).toList()));
    }
  }

  @Test
  void producingMakesTheTopic() throws Exception {
    var topic = Server.unique("topic");
    Server.send(Server.deal(topic, 1, List.of("first")));
    assertEquals(List.of("first"), Server.values(Server.readToEnd(topic)));
  }

  @Test
  void seeking() throws Exception {
    var partition = new TopicPartition(Server.createTopic(1), 0);
    Server.send(Server.deal(partition.topic(), 1, Server.numbered(0, 10)));
    try (var consumer = Server.consumer(Map.of("auto.offset.reset", "none", "isolation.level", "read_committed"))) {
      consumer.assign(List.of(partition));
      consumer.seek(partition, 7);
      assertEquals(Server.numbered(7, 10), Server.values(Server.take(consumer, 3)));
      assertEquals(0, consumer.currentLag(partition).orElseThrow());

      assertEquals(0, consumer.offsetsForTimes(Map.of(partition, 1L)).get(partition).offset());
      assertNull(consumer.offsetsForTimes(Map.of(partition, System.currentTimeMillis() + 60_000)).get(partition));

      consumer.seek(partition, 11);
      assertThrows(OffsetOutOfRangeException.class, () -> Server.take(consumer, 1));
    }
  }

  @Test
  void aRecordThatIsTooLargeFailsAndTheProducerGoesOn() throws Exception {
    var topic = Server.createTopic(1);
    var records = Server.deal(topic, 1, List.of("before", "x".repeat(9 << 20), "after"));
    try (var producer = Server.producer(Map.of("max.request.size", 16 << 20))) {
      producer.send(records.get(0)).get();
      var failure = assertThrows(ExecutionException.class, producer.send(records.get(1))::get);
      assertInstanceOf(RecordTooLargeException.class, failure.getCause());
      producer.send(records.get(2)).get();
    }
    assertEquals(List.of("before", "after"), Server.values(Server.readToEnd(topic)));
  }
}
