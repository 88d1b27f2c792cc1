# shellcheck shell=bash
# Installs and starts the outside brokers that the connectors are tested and measured against.
#
# Source this after scripts/peers.sh. `start_backend KIND` starts one on loopback and exports:
#
#   BACKEND_KIND    the kind
#   BACKEND_PORT    the port for the broker's own client
#   BACKEND_RELAY   a free port, for a relay that a test can cut
#   BACKEND_TARGET  the port that the relay must forward to
#   BACKEND_TABLE   the keys of a [backends.NAME] table that reaches it directly

source scripts/kafka-peers.sh

BACKEND_KINDS="nats redis-streams mqtt rabbitmq kafka sqs sns pubsub"
CLIENTS="$PEERS/backends-venv/bin"
PATH="$PATH:/usr/sbin"

# What librdkafka's build needs.
install_build_tools() {
  command -v cmake >/dev/null && pkg-config --exists libcurl openssl zlib 2>/dev/null ||
    install_debian cmake pkg-config libcurl4-openssl-dev libssl-dev zlib1g-dev
}

install_clients() {
  need python3
  [ -x "$CLIENTS/pip" ] || python3 -m venv "$CLIENTS/.."
  install_once backend-clients interop/backends/requirements.txt \
    "$CLIENTS/pip" install --quiet --disable-pip-version-check --no-compile \
    --requirement interop/backends/requirements.txt
}

install_backend() {
  case "$1" in
    nats) install_nats_server ;;
    redis-streams) command -v redis-server >/dev/null || install_debian redis-server ;;
    mqtt) command -v mosquitto >/dev/null || install_debian mosquitto ;;
    rabbitmq)
      # conda-forge has 4.x. Debian's is 3.10, which does too.
      if command -v micromamba >/dev/null; then
        install_once rabbitmq interop/backends/conda.txt micromamba create --yes --quiet \
          --prefix "$PEERS/rabbitmq" --channel conda-forge --file interop/backends/conda.txt
      else
        [ -d /usr/lib/rabbitmq/bin ] || install_debian rabbitmq-server
      fi
      ;;
    kafka) install_kafka ;;
    sqs | sns) install_clients ;;
    pubsub)
      need go
      install_once pstest interop/backends/pubsub/go.mod \
        go -C interop/backends/pubsub build -o "$PEERS/bin/pstest" .
      ;;
    *) fail "no backend named '$1'; there are: $BACKEND_KINDS" ;;
  esac
}

start_backend() {
  local home port relay second third
  install_backend "$1"
  home="$(mktemp -d -p "$SCRATCH")"
  read -r port relay second third <<<"$(free_ports)"
  export BACKEND_KIND="$1" BACKEND_PORT="$port" BACKEND_RELAY="$relay" BACKEND_TARGET="$port"
  "spawn_backend_${1//-/_}"
  await_port "$home/log" "$port"
  export BACKEND_TABLE="kind = \"$1\""$'\n'"$BACKEND_TABLE"
}

# Each of these sees start_backend's variables. The user is "tester" and the password "secret".

spawn_backend_nats() {
  spawn "$home/log" "$NATS_SERVER" --addr 127.0.0.1 --port "$port" --jetstream \
    --store_dir "$home" --user tester --pass secret
  BACKEND_TABLE="url = \"nats://tester:secret@127.0.0.1:$port\""
}

spawn_backend_redis_streams() {
  spawn "$home/log" redis-server --bind 127.0.0.1 --port "$port" --dir "$home" --appendonly yes \
    --user default off --user tester on '>secret' '~*' '+@all'
  BACKEND_TABLE="url = \"redis://tester:secret@127.0.0.1:$port\""
}

spawn_backend_mqtt() {
  mosquitto_passwd -b -c "$home/passwords" tester secret
  printf '%s\n' "listener $port 127.0.0.1" "user $(id -un)" "password_file $home/passwords" \
    'persistence true' "persistence_location $home/" 'max_queued_messages 0' \
    'set_tcp_nodelay true' >"$home/config"
  spawn "$home/log" mosquitto -c "$home/config"
  BACKEND_TABLE="url = \"mqtt://tester:secret@127.0.0.1:$port\""
}

spawn_backend_rabbitmq() {
  local path="$PEERS/rabbitmq/lib/rabbitmq/sbin:$PEERS/rabbitmq/bin:/usr/lib/rabbitmq/bin:$PATH"
  printf '%s\n' "listeners.tcp.default = 127.0.0.1:$port" 'default_user = tester' \
    'default_pass = secret' 'max_message_size = 4194304' >"$home/rabbitmq.conf"
  # Erlang would start a port mapper that outlives the script.
  spawn "$home/epmd.log" env PATH="$path" epmd -address 127.0.0.1 -port "$second"
  await_port "$home/epmd.log" "$second"
  spawn "$home/log" env PATH="$path" HOME="$home" ERL_EPMD_PORT="$second" \
    RABBITMQ_NODENAME=buslane@localhost RABBITMQ_DIST_PORT="$third" \
    RABBITMQ_CONFIG_FILE="$home/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$home/plugins" \
    RABBITMQ_MNESIA_BASE="$home/data" RABBITMQ_LOG_BASE="$home" RABBITMQ_LOGS=- \
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}' \
    rabbitmq-server
  BACKEND_TABLE="url = \"amqp://tester:secret@127.0.0.1:$port\""
}

# Clients go where a listener says it is, so the relay has a listener that names the relay.
spawn_backend_kafka() {
  spawn_kafka "$home" -Xmx1g -XX:+UseSerialGC <<END
listeners=DIRECT://127.0.0.1:$port,RELAYED://127.0.0.1:$second,CONTROLLER://127.0.0.1:$third
advertised.listeners=DIRECT://127.0.0.1:$port,RELAYED://127.0.0.1:$relay,CONTROLLER://127.0.0.1:$third
listener.security.protocol.map=DIRECT:PLAINTEXT,RELAYED:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
listener.name.relayed.sasl.enabled.mechanisms=PLAIN
listener.name.relayed.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_tester="secret";
inter.broker.listener.name=DIRECT
controller.quorum.bootstrap.servers=127.0.0.1:$third
num.partitions=3
offsets.retention.minutes=1
offsets.retention.check.interval.ms=1000
END
  await_port "$home/log" "$second"
  BACKEND_TARGET="$second"
  BACKEND_TABLE="url = \"kafka://127.0.0.1:$port\""
}

spawn_backend_sqs() {
  spawn "$home/log" "$CLIENTS/moto_server" -H 127.0.0.1 -p "$port"
  BACKEND_TABLE="url = \"http://127.0.0.1:$port\"
region = \"us-east-1\"
access_key_id = \"tester\"
secret_access_key = \"secret\""
}

spawn_backend_sns() {
  spawn_backend_sqs
}

spawn_backend_pubsub() {
  spawn "$home/log" "$PEERS/bin/pstest" "127.0.0.1:$port"
  BACKEND_TABLE="url = \"http://127.0.0.1:$port\""$'\n''project = "interop"'
}
