import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.GroupNotEmptyException;
import org.apache.kafka.common.errors.GroupSubscribedToTopicException;
import org.apache.kafka.common.errors.TopicExistsException;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.junit.jupiter.api.Test;

/** Administration of topics and groups. */
class AdminTest {
  private final Admin admin = Server.ADMIN;

  private static void assertFails(Class<? extends Exception> cause, Future<?> call) {
    assertInstanceOf(cause, assertThrows(ExecutionException.class, call::get).getCause());
  }

  private TopicDescription describe(String topic) throws Exception {
    return admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
  }

  private Config settings(ConfigResource resource) throws Exception {
    return admin.describeConfigs(List.of(resource)).all().get().get(resource);
  }

  private Map<TopicPartition, OffsetAndMetadata> commits(String group) throws Exception {
    return admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
  }

  @Test
  void theClusterAndItsBroker() throws Exception {
    var cluster = admin.describeCluster();
    assertFalse(cluster.clusterId().get().isEmpty());
    assertEquals(List.of(cluster.controller().get()), List.copyOf(cluster.nodes().get()));
    var broker = settings(new ConfigResource(ConfigResource.Type.BROKER, "1"));
    assertEquals("1", broker.get("num.partitions").value());
  }

  @Test
  void aTopicIsMadeGrownDeletedAndMadeAnew() throws Exception {
    var topic = new NewTopic(Server.unique("topic"), 1, (short) 1);
    var name = Server.create(topic);
    var id = describe(name).topicId();
    var group = Server.unique("group");
    assertFails(TopicExistsException.class, admin.createTopics(List.of(topic)).all());
    Server.send(Server.deal(name, 1, List.of("old")));
    admin.alterConsumerGroupOffsets(group, Map.of(new TopicPartition(name, 0), new OffsetAndMetadata(1))).all().get();

    admin.createPartitions(Map.of(name, NewPartitions.increaseTo(3))).all().get();
    Server.until(() -> describe(name).partitions().size() == 3);
    assertEquals(id, describe(name).topicId());

    admin.deleteTopics(List.of(name)).all().get();
    Server.until(() -> !admin.listTopics().names().get().contains(name));
    assertFails(UnknownTopicOrPartitionException.class, admin.describeTopics(List.of(name)).allTopicNames());

    Server.create(topic);
    assertNotEquals(id, describe(name).topicId());
    assertEquals(0, Server.send(Server.deal(name, 1, List.of("new"))).get(0).offset());
    assertEquals(List.of("new"), Server.values(Server.readToEnd(name)));
    Server.until(() -> commits(group).isEmpty());
  }

  @Test
  void settingsAreDescribedAndAltered() throws Exception {
    var topic = new NewTopic(Server.unique("topic"), 1, (short) 1).configs(Map.of("cleanup.policy", "compact"));
    var resource = new ConfigResource(ConfigResource.Type.TOPIC, Server.create(topic));
    var policy = settings(resource).get("cleanup.policy");
    assertEquals("compact", policy.value());
    assertEquals(ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG, policy.source());

    var changes = List.of(
        new AlterConfigOp(new ConfigEntry("cleanup.policy", "delete"), AlterConfigOp.OpType.SET),
        new AlterConfigOp(new ConfigEntry("retention.ms", "3600000"), AlterConfigOp.OpType.SET));
    admin.incrementalAlterConfigs(Map.of(resource, changes)).all().get();
    Server.until(() -> settings(resource).get("retention.ms").value().equals("3600000"));
    assertEquals("delete", settings(resource).get("cleanup.policy").value());
  }

  @Test
  void aGroupIsDescribedResetAndDeleted() throws Exception {
    var partition = new TopicPartition(Server.createTopic(1), 0);
    var group = Server.unique("group");
    Server.send(Server.deal(partition.topic(), 1, Server.numbered(0, 5)));
    try (var consumer = Server.consumer(Map.of("group.id", group, "client.id", "reader"))) {
      consumer.subscribe(List.of(partition.topic()));
      Server.take(consumer, 5);
      consumer.commitSync();
      var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
      assertEquals("range", described.partitionAssignor());
      assertEquals(1, described.members().size());
      var member = described.members().iterator().next();
      assertEquals("reader", member.clientId());
      assertEquals(Set.of(partition), member.assignment().topicPartitions());
      assertFails(GroupNotEmptyException.class, admin.deleteConsumerGroups(List.of(group)).all());
      assertFails(
          GroupSubscribedToTopicException.class, admin.deleteConsumerGroupOffsets(group, Set.of(partition)).all());
    }
    assertEquals(5, commits(group).get(partition).offset());

    admin.alterConsumerGroupOffsets(group, Map.of(partition, new OffsetAndMetadata(2))).all().get();
    assertEquals(2, commits(group).get(partition).offset());
    admin.deleteConsumerGroups(List.of(group)).all().get();
    assertTrue(commits(group).isEmpty());
  }

  @Test
  void oneOffsetIsDeleted() throws Exception {
    var topic = Server.createTopic(2);
    var kept = new TopicPartition(topic, 0);
    var dropped = new TopicPartition(topic, 1);
    var group = Server.unique("group");
    var commit = new OffsetAndMetadata(0);
    admin.alterConsumerGroupOffsets(group, Map.of(kept, commit, dropped, commit)).all().get();
    admin.deleteConsumerGroupOffsets(group, Set.of(dropped)).all().get();
    assertEquals(Map.of(kept, commit), commits(group));
  }
}
