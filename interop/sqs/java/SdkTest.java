import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.math.BigInteger;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.awscore.retry.AwsRetryStrategy;
import software.amazon.awssdk.core.SdkBytes;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.sqs.SqsClient;
import software.amazon.awssdk.services.sqs.model.DeleteMessageBatchRequestEntry;
import software.amazon.awssdk.services.sqs.model.Message;
import software.amazon.awssdk.services.sqs.model.MessageAttributeValue;
import software.amazon.awssdk.services.sqs.model.QueueDoesNotExistException;
import software.amazon.awssdk.services.sqs.model.QueueNameExistsException;
import software.amazon.awssdk.services.sqs.model.ReceiptHandleIsInvalidException;
import software.amazon.awssdk.services.sqs.model.SendMessageBatchRequestEntry;

/** The AWS SDK for Java, which checks the checksums of both bodies and attributes. */
class SdkTest {
  private static final SqsClient sqs = SqsClient.builder()
      .endpointOverride(Server.ENDPOINT)
      .region(Region.of(Server.REGION))
      .credentialsProvider(
          StaticCredentialsProvider.create(AwsBasicCredentials.create(Server.ACCESS_KEY, Server.SECRET_KEY)))
      .overrideConfiguration(c -> c.retryStrategy(AwsRetryStrategy.doNotRetry()))
      .build();

  private static final List<String> BODIES =
      List.of("plain", " é 日本語 🚌 ", "a\r\nb\tc\r", "<a b=\"c\">&amp;</a>", "{ \"n\": 1.0 }");

  // Upper case sorts first, which the checksum depends on.
  private static final Map<String, MessageAttributeValue> ATTRIBUTES = Map.of(
      "job.name", text("String", "größe 🚌"),
      "job.kind", text("String.custom", "a\r\nb"),
      "Size", text("Number.java.lang.Long", "-42"),
      "image", MessageAttributeValue.builder()
          .dataType("Binary.png").binaryValue(SdkBytes.fromByteArray(new byte[] {0, -1, 13, 10})).build());

  @AfterAll
  static void close() {
    sqs.close();
  }

  @Test
  void bodiesAndAttributesComeBackExactly() {
    String url = createQueue();
    for (String body : BODIES) {
      var sent = sqs.sendMessage(r -> r.queueUrl(url).messageBody(body).messageAttributes(ATTRIBUTES));
      Message message = next(url, "All");
      assertEquals(List.of(sent.messageId(), body), List.of(message.messageId(), message.body()));
      assertEquals(ATTRIBUTES, message.messageAttributes());
      delete(url, message);
    }
    assertEquals(List.of(), sqs.receiveMessage(r -> r.queueUrl(url)).messages());
  }

  @Test
  void theChecksumCoversOnlyTheAttributesAskedFor() {
    String url = createQueue();
    sqs.sendMessage(r -> r.queueUrl(url).messageBody("x").messageAttributes(ATTRIBUTES));
    // ElasticMQ does not match a prefix.
    Message message = Server.IS_BUSLANE ? next(url, "job.*") : next(url, "job.name", "job.kind");
    assertEquals(Set.of("job.name", "job.kind"), message.messageAttributes().keySet());
    assertNotNull(message.md5OfMessageAttributes());
  }

  @Test
  void batches() {
    String url = createQueue();
    var entries = IntStream.range(0, BODIES.size())
        .mapToObj(i -> SendMessageBatchRequestEntry.builder()
            .id("" + i).messageBody(BODIES.get(i)).messageAttributes(i % 2 == 0 ? ATTRIBUTES : Map.of()).build())
        .toList();
    var sent = new HashMap<String, SendMessageBatchRequestEntry>();
    sqs.sendMessageBatch(r -> r.queueUrl(url).entries(entries)).successful()
        .forEach(entry -> sent.put(entry.messageId(), entries.get(Integer.parseInt(entry.id()))));
    assertEquals(entries.size(), sent.size());

    var deletes = new ArrayList<DeleteMessageBatchRequestEntry>();
    while (!sent.isEmpty()) {
      Message message = next(url, "All");
      var entry = sent.remove(message.messageId());
      assertEquals(entry.messageBody(), message.body());
      assertEquals(entry.messageAttributes(), message.messageAttributes());
      deletes.add(
          DeleteMessageBatchRequestEntry.builder().id(entry.id()).receiptHandle(message.receiptHandle()).build());
    }
    assertEquals(entries.size(), sqs.deleteMessageBatch(r -> r.queueUrl(url).entries(deletes)).successful().size());
  }

  @Test
  void oneHandleExtendsAndThenReleases() {
    String url = createQueue(Server.freshName(), Map.of("VisibilityTimeout", "2"));
    sqs.sendMessage(r -> r.queueUrl(url).messageBody("job"));
    String handle = next(url, "All").receiptHandle();
    sqs.changeMessageVisibility(r -> r.queueUrl(url).receiptHandle(handle).visibilityTimeout(600));
    assertEquals(List.of(), sqs.receiveMessage(r -> r.queueUrl(url).waitTimeSeconds(4)).messages());
    sqs.changeMessageVisibility(r -> r.queueUrl(url).receiptHandle(handle).visibilityTimeout(0));
    assertEquals("2", next(url, "All").attributesAsStrings().get("ApproximateReceiveCount"));
  }

  @Test
  void fifoKeepsOrderAndDropsRepeats() {
    String url = createQueue(
        Server.freshName() + ".fifo", Map.of("FifoQueue", "true", "ContentBasedDeduplication", "true"));
    for (String body : List.of("a", "b", "a", "c")) {
      sqs.sendMessage(r -> r.queueUrl(url).messageBody(body).messageGroupId("g"));
    }
    BigInteger last = BigInteger.valueOf(-1);
    for (String body : List.of("a", "b", "c")) {
      Message message = next(url, "All");
      assertEquals(body, message.body());
      var number = new BigInteger(message.attributesAsStrings().get("SequenceNumber"));
      assertTrue(number.compareTo(last) > 0, number + " follows " + last);
      last = number;
      delete(url, message);
    }
  }

  @Test
  void errorsArriveAsTheirClasses() {
    String name = Server.freshName();
    var missing = assertThrows(QueueDoesNotExistException.class, () -> sqs.getQueueUrl(r -> r.queueName(name)));
    assertEquals(
        Server.IS_BUSLANE ? "AWS.SimpleQueueService.NonExistentQueue" : "QueueDoesNotExist",
        missing.awsErrorDetails().errorCode());

    String url = createQueue(name, Map.of("DelaySeconds", "1"));
    assertThrows(QueueNameExistsException.class, () -> createQueue(name, Map.of("DelaySeconds", "2")));
    assertThrows(
        ReceiptHandleIsInvalidException.class, () -> sqs.deleteMessage(r -> r.queueUrl(url).receiptHandle("forged")));
  }

  private static MessageAttributeValue text(String type, String value) {
    return MessageAttributeValue.builder().dataType(type).stringValue(value).build();
  }

  private static String createQueue() {
    return createQueue(Server.freshName(), Map.of());
  }

  private static String createQueue(String name, Map<String, String> attributes) {
    return sqs.createQueue(r -> r.queueName(name).attributesWithStrings(attributes)).queueUrl();
  }

  private static Message next(String url, String... attributeNames) {
    var answer = sqs.receiveMessage(r -> r.queueUrl(url).waitTimeSeconds(15)
        .messageAttributeNames(attributeNames).messageSystemAttributeNamesWithStrings("All"));
    assertEquals(1, answer.messages().size());
    return answer.messages().get(0);
  }

  private static void delete(String url, Message message) {
    sqs.deleteMessage(r -> r.queueUrl(url).receiptHandle(message.receiptHandle()));
  }
}
