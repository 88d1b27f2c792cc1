# shellcheck shell=bash
# Starts a server of the Kafka protocol on loopback: buslane, or Apache Kafka to compare with.
#
# Source this after scripts/peers.sh. Each start_ function exports:
#
#   KAFKA_SERVER                 "buslane" or "kafka"
#   KAFKA_BOOTSTRAP              its HOST:PORT
#   KAFKA_USER, KAFKA_PASSWORD   a login for SASL PLAIN

# Prints four free ports from below the range that outgoing connections take theirs from.
free_ports() {
  python3 -c '
import contextlib, random, socket
held = []
for port in random.sample(range(20000, 32000), 200):
    with contextlib.suppress(OSError):
        held.append(socket.create_server(("127.0.0.1", port)))
print(*(listener.getsockname()[1] for listener in held[:4]))'
}

# await_port LOG PORT: waits up to two minutes for a listener.
await_port() {
  local try
  for ((try = 0; try < 1200; try++)); do
    (: <"/dev/tcp/127.0.0.1/$2") 2>/dev/null && return
    sleep 0.1
  done
  cat "$1" >&2
  fail "nothing listens on port $2"
}

install_kafka() {
  install_from_maven kafka interop/backends/kafka/pom.xml
}

# spawn_kafka DIRECTORY JAVA_OPTION...: starts one KRaft node with the settings on stdin added.
# They must name a listener CONTROLLER.
spawn_kafka() {
  local directory="$1"
  shift
  cat >"$directory/config"
  cat >>"$directory/config" <<END
process.roles=broker,controller
node.id=1
log.dirs=$directory/data
controller.listener.names=CONTROLLER
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
controlled.shutdown.enable=false
END
  java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$PEERS/kafka/*" kafka.tools.StorageTool \
    format --standalone --cluster-id YnVzbGFuZS1pbnRlcm9wIQ --config "$directory/config" \
    >"$directory/log" 2>&1 || fail "$(cat "$directory/log")"
  spawn "$directory/log" java "$@" -cp "$PEERS/kafka/*" kafka.Kafka "$directory/config"
}

# start_real_kafka [SETTING...]
# KAFKA_JAVA_OPTIONS replaces the JVM's options, which favour a quick start over speed.
start_real_kafka() {
  local directory port controller options
  install_kafka
  need python3
  directory="$(mktemp -d -p "$SCRATCH")"
  read -r port controller _ <<<"$(free_ports)"
  read -ra options <<<"${KAFKA_JAVA_OPTIONS:--Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1}"
  spawn_kafka "$directory" "${options[@]}" <<END
listeners=CLIENT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$controller
listener.security.protocol.map=CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
controller.quorum.bootstrap.servers=127.0.0.1:$controller
inter.broker.listener.name=CLIENT
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
listener.name.client.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="tester" password="secret" user_tester="secret";
group.initial.rebalance.delay.ms=500
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
$(printf '%s\n' "$@")
END
  await_port "$directory/log" "$port"
  export KAFKA_SERVER=kafka KAFKA_BOOTSTRAP="127.0.0.1:$port" KAFKA_USER=tester KAFKA_PASSWORD=secret
}

# start_kafka_buslane [FLAG...]: the password is a token for the org "acme". Also exports
# BUSLANE_API_URL, KAFKA_SIGNING_KEY for `buslane token --signing-key`, and KAFKA_BUS_FLAG, by
# which `buslane token revoke` finds the bus.
start_kafka_buslane() {
  local directory ready
  build_buslane
  directory="$(mktemp -d -p "$SCRATCH")"
  export KAFKA_SERVER=buslane KAFKA_SIGNING_KEY="$directory/key.json" KAFKA_USER=tester
  spawn "$directory/log" "$BUSLANE" serve --data-dir "$directory/data" \
    --signing-key "$KAFKA_SIGNING_KEY" --port 0 --ops-port 0 --bus-port 0 --kafka-port 0 "$@"
  ready="$(await_line "$directory/log" '^ready api=.*')"
  [[ $ready =~ api=([^ ]+).*\ kafka=([^ ]+)$ ]] || fail "unexpected ready line: $ready"
  export BUSLANE_API_URL="${BASH_REMATCH[1]}" KAFKA_BOOTSTRAP="${BASH_REMATCH[2]}"
  KAFKA_PASSWORD="$("$BUSLANE" token --org acme --signing-key "$KAFKA_SIGNING_KEY")"
  export KAFKA_PASSWORD KAFKA_BUS_FLAG="--data-dir=$directory/data"
}

# The same, with buslane as a front end to the three nodes at CLUSTER_URL.
start_kafka_cluster() {
  start_nats_cluster
  start_kafka_buslane --bus-url "$CLUSTER_URL" "$@"
  KAFKA_BUS_FLAG="--bus-url=$CLUSTER_URL"
}

# Starts what KAFKA_AGAINST names: buslane (the default), cluster, or kafka as the control.
start_kafka_server() {
  case "${KAFKA_AGAINST:-buslane}" in
    buslane) start_kafka_buslane ;;
    cluster) start_kafka_cluster ;;
    kafka) start_real_kafka ;;
    *) fail "KAFKA_AGAINST must be buslane, cluster or kafka" ;;
  esac
}
