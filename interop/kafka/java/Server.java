import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Clients of the server that scripts/kafka-peers.sh describes, and the calls that tests repeat. */
final class Server {
  static final Duration POLL = Duration.ofMillis(20);
  static final Admin ADMIN = Admin.create(login(Map.of()));

  private Server() {}

  static Map<String, Object> password(String password) {
    return Map.of(
        "sasl.jaas.config",
        "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"%s\" password=\"%s\";"
            .formatted(System.getenv("KAFKA_USER"), password));
  }

  private static Map<String, Object> login(Map<String, ?> settings) {
    var all = new HashMap<>(password(System.getenv("KAFKA_PASSWORD")));
    all.put("bootstrap.servers", System.getenv("KAFKA_BOOTSTRAP"));
    all.put("security.protocol", "SASL_PLAINTEXT");
    all.put("sasl.mechanism", "PLAIN");
    all.putAll(settings);
    return all;
  }

  static Producer<String, String> producer(Map<String, ?> settings) {
    return new KafkaProducer<>(login(settings), new StringSerializer(), new StringSerializer());
  }

  static Consumer<String, String> consumer(Map<String, ?> settings) {
    var all = login(settings);
    all.putIfAbsent("auto.offset.reset", "earliest");
    all.putIfAbsent("enable.auto.commit", false);
    all.putIfAbsent("fetch.max.wait.ms", 100);
    if (!all.containsKey("group.protocol")) {
      all.put("heartbeat.interval.ms", 100);
    }
    return new KafkaConsumer<>(all, new StringDeserializer(), new StringDeserializer());
  }

  /** Makes a buslane token. */
  static String mint(String... flags) throws IOException {
    var command = new ArrayList<>(List.of(System.getenv("BUSLANE"), "token", "--org", "acme"));
    command.addAll(List.of("--signing-key", System.getenv("KAFKA_SIGNING_KEY")));
    command.addAll(List.of(flags));
    var process = new ProcessBuilder(command).start();
    var token = new String(process.getInputStream().readAllBytes(), UTF_8).strip();
    assertEquals(0, process.onExit().join().exitValue());
    return token;
  }

  static String unique(String prefix) {
    return prefix + "-" + UUID.randomUUID();
  }

  static void until(Callable<Boolean> condition) throws Exception {
    long start = System.nanoTime();
    while (!condition.call()) {
      assertTrue(System.nanoTime() - start < 30e9, "the condition never held");
      Thread.sleep(POLL.toMillis());
    }
  }

  static String createTopic(int partitions) throws Exception {
    return create(new NewTopic(unique("topic"), partitions, (short) 1));
  }

  static String create(NewTopic topic) throws Exception {
    ADMIN.createTopics(List.of(topic)).all().get();
    // Real Kafka answers before its broker knows the topic, and leads the partitions later still.
    until(() -> ADMIN.listTopics().names().get().contains(topic.name()));
    try (var consumer = consumer(Map.of())) {
      consumer.endOffsets(
          IntStream.range(0, topic.numPartitions()).mapToObj(n -> new TopicPartition(topic.name(), n)).toList());
    }
    return topic.name();
  }

  static List<String> numbered(int start, int stop) {
    return IntStream.range(start, stop).mapToObj(Integer::toString).toList();
  }

  /** Deals the values out over the partitions. */
  static List<ProducerRecord<String, String>> deal(String topic, int partitions, List<String> values) {
    return IntStream.range(0, values.size())
        .mapToObj(n -> new ProducerRecord<String, String>(topic, n % partitions, null, values.get(n)))
        .toList();
  }

  static List<RecordMetadata> send(List<ProducerRecord<String, String>> records) throws Exception {
    return send(records, Map.of());
  }

  static List<RecordMetadata> send(List<ProducerRecord<String, String>> records, Map<String, ?> settings)
      throws Exception {
    var reports = new ArrayList<RecordMetadata>();
    try (var producer = producer(settings)) {
      List<Future<RecordMetadata>> pending = records.stream().map(producer::send).toList();
      producer.flush();
      for (var report : pending) {
        reports.add(report.get());
      }
    }
    return reports;
  }

  static List<ConsumerRecord<String, String>> take(Consumer<String, String> consumer, int count)
      throws Exception {
    var records = new ArrayList<ConsumerRecord<String, String>>();
    until(() -> {
      consumer.poll(POLL).forEach(records::add);
      return records.size() >= count;
    });
    return records;
  }

  /** Reads until every position has reached its end offset, as Connect and Streams do. */
  static List<ConsumerRecord<String, String>> readToEnd(String topic) throws Exception {
    var records = new ArrayList<ConsumerRecord<String, String>>();
    try (var consumer = consumer(Map.of("max.poll.records", 10_000))) {
      var partitions = consumer.partitionsFor(topic).stream()
          .map(each -> new TopicPartition(topic, each.partition()))
          .toList();
      consumer.assign(partitions);
      var ends = consumer.endOffsets(partitions);
      until(() -> {
        consumer.poll(POLL).forEach(records::add);
        return partitions.stream().allMatch(each -> consumer.position(each) == ends.get(each));
      });
    }
    return records;
  }

  static List<String> values(List<ConsumerRecord<String, String>> records) {
    return records.stream().map(ConsumerRecord::value).toList();
  }
}
