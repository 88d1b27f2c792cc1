import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.FencedInstanceIdException;
import org.apache.kafka.common.errors.InconsistentGroupProtocolException;
import org.apache.kafka.common.errors.OffsetMetadataTooLarge;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Consumer groups. */
class GroupsTest {
  private final String group = Server.unique("group");

  private Consumer<String, String> member(String topic, String assignor) {
    var consumer = Server.consumer(Map.of(
        "group.id", group, "partition.assignment.strategy", "org.apache.kafka.clients.consumer." + assignor));
    consumer.subscribe(List.of(topic));
    return consumer;
  }

  /** Polls until each member owns that many partitions. No record may arrive meanwhile. */
  private static void settle(List<Consumer<String, String>> members, int count) throws Exception {
    Server.until(() -> {
      members.forEach(member -> assertTrue(member.poll(Server.POLL).isEmpty()));
      return members.stream().allMatch(member -> member.assignment().size() == count);
    });
  }

  /** Sends 40 records, of which each member must get and commit an equal share. */
  private static void work(String topic, int start, List<Consumer<String, String>> members) throws Exception {
    var values = Server.numbered(start, start + 40);
    var seen = new ArrayList<String>();
    Server.send(Server.deal(topic, 4, values));
    for (var member : members) {
      seen.addAll(Server.values(Server.take(member, 40 / members.size())));
      member.commitSync();
    }
    seen.sort(Comparator.comparing(Integer::valueOf));
    assertEquals(values, seen);
  }

  @ParameterizedTest
  @ValueSource(strings = {"RangeAssignor", "CooperativeStickyAssignor"})
  void aGroupRebalancesAndResumesFromItsCommits(String assignor) throws Exception {
    var topic = Server.createTopic(4);
    try (var first = member(topic, assignor)) {
      work(topic, 0, List.of(first));
      try (var second = member(topic, assignor)) {
        settle(List.of(first, second), 2);
        work(topic, 40, List.of(first, second));
      }
      settle(List.of(first), 4);
      work(topic, 80, List.of(first));
    }
    try (var later = member(topic, assignor)) {
      work(topic, 120, List.of(later));
    }
  }

  @Test
  void aMemberWithNoAssignorInCommonIsRefused() throws Exception {
    var topic = Server.createTopic(1);
    try (var first = member(topic, "RangeAssignor"); var second = member(topic, "RoundRobinAssignor")) {
      settle(List.of(first), 1);
      assertThrows(InconsistentGroupProtocolException.class, () -> settle(List.of(second), 1));
    }
  }

  @Test
  void aStaticMemberFencesItsPredecessor() throws Exception {
    var topics = List.of(Server.createTopic(1));
    var settings = Map.of("group.id", group, "group.instance.id", "only");
    try (var old = Server.consumer(settings); var fresh = Server.consumer(settings)) {
      old.subscribe(topics);
      settle(List.of(old), 1);
      int generation = old.groupMetadata().generationId();
      fresh.subscribe(topics);
      settle(List.of(fresh), 1);
      assertEquals(generation, fresh.groupMetadata().generationId());
      assertThrows(FencedInstanceIdException.class, () -> Server.take(old, 1));
    }
  }

  @Test
  void commitsReturnUnchanged() throws Exception {
    var topic = Server.createTopic(2);
    var used = new TopicPartition(topic, 0);
    var unused = new TopicPartition(topic, 1);
    var commit = new OffsetAndMetadata(77, "a note");
    try (var consumer = Server.consumer(Map.of("group.id", group))) {
      consumer.commitSync(Map.of(used, commit));
      var wordy = Map.of(used, new OffsetAndMetadata(78, "x".repeat(5000)));
      assertThrows(OffsetMetadataTooLarge.class, () -> consumer.commitSync(wordy));
      var found = consumer.committed(Set.of(used, unused));
      assertEquals(commit, found.get(used));
      assertNull(found.get(unused));
    }
  }
}
