import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.errors.TransactionalIdAuthorizationException;
import org.apache.kafka.common.errors.UnsupportedVersionException;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** What buslane lacks must fail for good, and not leave the client retrying. */
@Tag("buslane")
class UnsupportedTest {
  @Test
  void transactions() {
    try (var producer = Server.producer(Map.of("transactional.id", Server.unique("transaction")))) {
      assertThrows(TransactionalIdAuthorizationException.class, producer::initTransactions);
    }
  }

  @Test
  void theConsumerProtocolOfKip848() throws Exception {
    try (var consumer = Server.consumer(Map.of("group.id", Server.unique("group"), "group.protocol", "consumer"))) {
      consumer.subscribe(List.of(Server.createTopic(1)));
      assertThrows(UnsupportedVersionException.class, () -> Server.take(consumer, 1));
    }
  }

  @Test
  void accessControlLists() {
    var failure = assertThrows(ExecutionException.class, Server.ADMIN.describeAcls(AclBindingFilter.ANY).values()::get);
    assertInstanceOf(UnsupportedVersionException.class, failure.getCause());
  }
}
