import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.awspring.cloud.sqs.annotation.SqsListener;
import io.awspring.cloud.sqs.listener.MessageListener;
import io.awspring.cloud.sqs.listener.SqsHeaders;
import io.awspring.cloud.sqs.listener.SqsHeaders.MessageSystemAttributes;
import io.awspring.cloud.sqs.listener.SqsMessageListenerContainer;
import io.awspring.cloud.sqs.listener.Visibility;
import io.awspring.cloud.sqs.operations.SqsTemplate;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.messaging.support.MessageBuilder;
import software.amazon.awssdk.core.SdkBytes;
import software.amazon.awssdk.services.sqs.SqsAsyncClient;

/** Spring Cloud AWS in a Spring Boot application that is configured by properties alone. */
class SpringTest {
  record Order(String item, int quantity) {}

  @EnableAutoConfiguration
  static class Application {
    final BlockingQueue<List<Object>> heard = new LinkedBlockingQueue<>();

    @SqsListener(value = "${orders}", pollTimeoutSeconds = "1")
    void hear(Order order, @Header("customer") Long customer) {
      heard.add(List.of(order, customer));
    }
  }

  private static final String ORDERS = Server.freshName();
  private static ConfigurableApplicationContext context;
  private static SqsTemplate template;
  private static SqsAsyncClient sqs;

  private SqsMessageListenerContainer<String> container;

  @BeforeAll
  static void startApplication() {
    context = new SpringApplicationBuilder(Application.class)
        .properties(
            "spring.cloud.aws.sqs.endpoint=" + Server.ENDPOINT,
            "spring.cloud.aws.region.static=" + Server.REGION,
            "spring.cloud.aws.credentials.access-key=" + Server.ACCESS_KEY,
            "spring.cloud.aws.credentials.secret-key=" + Server.SECRET_KEY,
            "spring.main.banner-mode=off",
            "orders=" + ORDERS)
        .run();
    template = context.getBean(SqsTemplate.class);
    sqs = context.getBean(SqsAsyncClient.class);
  }

  @AfterAll
  static void stopApplication() {
    context.close();
  }

  @AfterEach
  void stopContainer() {
    if (container != null) {
      container.stop();
    }
  }

  @Test
  void anAnnotatedListenerCreatesItsQueueAndAcknowledges() throws InterruptedException {
    awaitEmpty(ORDERS);
    var order = new Order("tea 🍵", 2);
    template.send(to -> to.queue(ORDERS).payload(order).header("customer", 7L));
    assertEquals(List.of(List.of(order, 7L)), take(context.getBean(Application.class).heard, 1));
    awaitEmpty(ORDERS);
  }

  @Test
  void theTemplateCreatesAQueueAndKeepsTheTypesOfHeaders() throws InterruptedException {
    String queue = Server.freshName();
    var order = new Order("größe", 1);
    byte[] bytes = {0, -1, 13};
    Map<String, Object> typed = Map.of("text", "é", "long", 1L << 40, "int", -3, "double", 1.5);
    var sent = template.send(
        to -> to.queue(queue).payload(order).headers(typed).header("bytes", ByteBuffer.wrap(bytes)));

    Message<Order> message = template.receive(queue, Order.class).orElseThrow();
    assertEquals(order, message.getPayload());
    assertEquals(sent.messageId(), message.getHeaders().getId());
    typed.forEach((name, value) -> assertEquals(value, message.getHeaders().get(name), name));
    assertEquals(SdkBytes.fromByteArray(bytes), message.getHeaders().get("bytes"));
    awaitEmpty(queue);
  }

  @Test
  void aContainerDrainsBatches() throws InterruptedException {
    String queue = Server.freshName();
    var heard = new LinkedBlockingQueue<String>();
    listen(queue, message -> heard.add(message.getPayload()));
    List<String> bodies = numbered(10, 40);
    for (int start = 0; start < bodies.size(); start += 10) {
      assertEquals(10, template.sendMany(queue, messages(bodies.subList(start, start + 10), null)).successful().size());
    }
    assertEquals(bodies, take(heard, bodies.size()).stream().sorted().toList());
    awaitEmpty(queue);
    assertTrue(heard.isEmpty(), "a message came twice");
  }

  @Test
  void aListenerThatFailsGetsTheMessageAgain() throws InterruptedException {
    String queue = Server.freshName();
    var counts = new LinkedBlockingQueue<String>();
    listen(queue, message -> {
      var headers = message.getHeaders();
      String count = headers.get(MessageSystemAttributes.SQS_APPROXIMATE_RECEIVE_COUNT, String.class);
      counts.add(count);
      if (count.equals("1")) {
        headers.get(SqsHeaders.SQS_VISIBILITY_TIMEOUT_HEADER, Visibility.class).changeTo(1);
        throw new IllegalStateException("this job fails on purpose");
      }
    });
    template.send(queue, "flaky");
    assertEquals(List.of("1", "2"), take(counts, 2));
    awaitEmpty(queue);
  }

  @Test
  void aFifoQueueIsCreatedAndKeepsEachGroupInOrder() throws InterruptedException {
    String queue = Server.freshName() + ".fifo";
    Map<String, List<String>> groups = Map.of("a", numbered(10, 20), "b", numbered(20, 30));
    groups.forEach((group, bodies) -> template.sendMany(queue, messages(bodies, group)));
    var heard = new LinkedBlockingQueue<Message<String>>();
    listen(queue, heard::add);

    List<Message<String>> all = take(heard, 20);
    groups.forEach((group, bodies) -> assertEquals(bodies, all.stream()
        .filter(message -> group.equals(message.getHeaders().get(MessageSystemAttributes.SQS_MESSAGE_GROUP_ID_HEADER)))
        .map(Message::getPayload)
        .toList()));
    awaitEmpty(queue);
  }

  /** Unless the queue reports that it deduplicates by content, the template invents an id for each send. */
  @Test
  void theTemplateLeavesDeduplicationToAQueueThatDoesIt() throws InterruptedException {
    String queue = Server.freshName() + ".fifo";
    var attributes = Map.of("FifoQueue", "true", "ContentBasedDeduplication", "true");
    sqs.createQueue(r -> r.queueName(queue).attributesWithStrings(attributes)).join();
    for (String body : List.of("same", "same", "other")) {
      template.send(to -> to.queue(queue).payload(body).messageGroupId("g"));
    }
    var heard = new LinkedBlockingQueue<String>();
    listen(queue, message -> heard.add(message.getPayload()));
    assertEquals(List.of("same", "other"), take(heard, 2));
  }

  /** Its timeout is longer than any test, so only a release or an acknowledgement ends a delivery. */
  private void listen(String queue, MessageListener<String> listener) {
    container = SqsMessageListenerContainer.<String>builder()
        .sqsAsyncClient(sqs)
        .queueNames(queue)
        .messageListener(listener)
        .configure(options -> options.pollTimeout(Duration.ofSeconds(1)).messageVisibility(Duration.ofMinutes(10)))
        .build();
    container.start();
  }

  private static List<String> numbered(int from, int to) {
    return IntStream.range(from, to).mapToObj(number -> "job " + number).toList();
  }

  private static List<Message<String>> messages(List<String> bodies, String group) {
    return bodies.stream()
        .map(body -> MessageBuilder.withPayload(body)
            .setHeader(MessageSystemAttributes.SQS_MESSAGE_GROUP_ID_HEADER, group)
            .build())
        .toList();
  }

  private static <T> List<T> take(BlockingQueue<T> heard, int count) throws InterruptedException {
    var taken = new ArrayList<T>();
    while (taken.size() < count) {
      T item = heard.poll(20, SECONDS);
      assertNotNull(item, "the listener heard only " + taken);
      taken.add(item);
    }
    return taken;
  }

  /** Waits until the queue, which must exist, holds no message, visible or not. */
  private static void awaitEmpty(String queue) throws InterruptedException {
    String url = sqs.getQueueUrl(r -> r.queueName(queue)).join().queueUrl();
    var empty = Map.of("ApproximateNumberOfMessages", "0", "ApproximateNumberOfMessagesNotVisible", "0");
    Map<String, String> counts = Map.of();
    for (int tries = 0; tries < 150 && !counts.equals(empty); tries++) {
      Thread.sleep(100);
      counts = sqs.getQueueAttributes(r -> r.queueUrl(url).attributeNamesWithStrings(empty.keySet()))
          .join().attributesAsStrings();
    }
    assertEquals(empty, counts);
  }
}
