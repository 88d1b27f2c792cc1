import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

/** Logging in, and logging in again. */
public class LoginTest {
  private record Token(String value, long lifetimeMs, Long startTimeMs, String principalName, Set<String> scope)
      implements OAuthBearerToken {}

  /** Gives the client tokens that last five seconds. */
  public static final class ShortTokens implements AuthenticateCallbackHandler {
    public ShortTokens() {}

    @Override
    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

    @Override
    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
      for (var callback : callbacks) {
        if (!(callback instanceof OAuthBearerTokenCallback wanted)) {
          throw new UnsupportedCallbackException(callback);
        }
        var value = Server.mint("--ttl", "5s");
        long now = System.currentTimeMillis();
        // An early expiry has the next token at hand when the server asks for it.
        wanted.token(new Token(value, now + 2000, now, "tester", Set.of()));
      }
    }

    @Override
    public void close() {}
  }

  public LoginTest() {}

  private static double total(Map<MetricName, ? extends Metric> metrics, String name) {
    return metrics.values().stream()
        .filter(metric -> metric.metricName().name().equals(name))
        .mapToDouble(metric -> (Double) metric.metricValue())
        .findAny()
        .orElseThrow();
  }

  @Test
  void aBadPasswordIsRefused() {
    try (var consumer = Server.consumer(Server.password("wrong"))) {
      assertThrows(SaslAuthenticationException.class, consumer::listTopics);
    }
  }

  @Test
  @Tag("buslane")
  void oauthbearerLogsInAgainOnTheSameConnection() throws Exception {
    var topic = Server.createTopic(1);
    var sent = new ArrayList<String>();
    var settings = Map.of(
        "sasl.mechanism", "OAUTHBEARER",
        "sasl.jaas.config", "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;",
        "sasl.login.callback.handler.class", ShortTokens.class,
        "sasl.login.refresh.min.period.seconds", "0",
        "sasl.login.refresh.buffer.seconds", "0");
    try (var producer = Server.producer(settings)) {
      long firstExpiry = System.currentTimeMillis() + 5000;
      Server.until(() -> {
        var value = Integer.toString(sent.size());
        producer.send(new ProducerRecord<>(topic, value)).get();
        sent.add(value);
        return total(producer.metrics(), "successful-reauthentication-total") > 0
            && System.currentTimeMillis() > firstExpiry + 500;
      });
      assertEquals(0, total(producer.metrics(), "failed-reauthentication-total"));
    }
    assertEquals(sent, Server.values(Server.readToEnd(topic)));
  }
}
