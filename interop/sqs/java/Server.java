import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.URI;
import java.util.Objects;
import java.util.UUID;

/** The server at SQS_ENDPOINT. */
final class Server {
  static final URI ENDPOINT = URI.create(variable("SQS_ENDPOINT"));
  static final String REGION = variable("AWS_REGION");
  static final String ACCESS_KEY = variable("AWS_ACCESS_KEY_ID");
  static final String SECRET_KEY = variable("AWS_SECRET_ACCESS_KEY");
  static final boolean IS_BUSLANE = variable("SQS_SERVER").equals("buslane");

  static {
    assertTrue(ENDPOINT.getHost().equals("127.0.0.1"), "SQS_ENDPOINT must be on loopback");
  }

  private Server() {}

  static String freshName() {
    return "java-" + UUID.randomUUID();
  }

  private static String variable(String name) {
    return Objects.requireNonNull(System.getenv(name), name + " is unset; run scripts/sqs-clients");
  }
}
