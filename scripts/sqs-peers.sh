# shellcheck shell=bash
# Starts a server of the Amazon SQS protocol on loopback: buslane, or ElasticMQ to compare with.
#
# Source this after scripts/peers.sh. Each start_ function exports:
#
#   SQS_SERVER     "buslane" or "elasticmq"
#   SQS_ENDPOINT   its URL
#   AWS_*          a key pair and a region, and no other source of credentials

# use_sqs SERVER ENDPOINT ACCESS_KEY_ID SECRET_ACCESS_KEY
use_sqs() {
  unset "${!AWS_@}"
  export SQS_SERVER="$1" SQS_ENDPOINT="$2" AWS_ACCESS_KEY_ID="$3" AWS_SECRET_ACCESS_KEY="$4"
  export AWS_REGION=us-east-1 AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
  export AWS_CONFIG_FILE="$SCRATCH/aws-config" AWS_SHARED_CREDENTIALS_FILE="$SCRATCH/aws-credentials"
  touch "$AWS_CONFIG_FILE" "$AWS_SHARED_CREDENTIALS_FILE"
}

install_elasticmq() {
  install_from_maven elasticmq interop/sqs/elasticmq/pom.xml
}

# ELASTICMQ_JAVA_OPTIONS replaces the JVM's options, which favour a quick start over speed.
start_elasticmq() {
  local directory port options
  install_elasticmq
  need python3
  directory="$(mktemp -d -p "$SCRATCH")"
  read -ra options <<<"${ELASTICMQ_JAVA_OPTIONS:--Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1}"
  # Its queue URLs hold the port, so that must be known before it starts.
  port="$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')"
  cat >"$directory/config" <<END
include classpath("application.conf")
node-address { protocol = http, host = "127.0.0.1", port = $port, context-path = "" }
rest-sqs { bind-hostname = "127.0.0.1", bind-port = $port, sqs-limits = strict }
rest-stats.enabled = false
aws { region = us-east-1, accountId = "123456789012" }
END
  spawn "$directory/log" java "${options[@]}" -Dconfig.file="$directory/config" \
    -cp "$PEERS/elasticmq/*" org.elasticmq.server.Main
  await_line "$directory/log" 'ElasticMQ server .* started' >/dev/null
  use_sqs elasticmq "http://127.0.0.1:$port" tester secret
}

# Also sets what start_buslane does, and SQS_SIGNING_KEY for `buslane token --signing-key`.
start_sqs_buslane() {
  local pair id secret
  need python3
  build_buslane
  SQS_SIGNING_KEY="$(mktemp -d -p "$SCRATCH")/key.json"
  export SQS_SIGNING_KEY
  BUSLANE_SIGNING_KEY="$SQS_SIGNING_KEY" start_buslane
  pair="$("$BUSLANE" token --org acme --format aws --signing-key "$SQS_SIGNING_KEY")"
  read -r id secret < <(python3 -c '
import json, sys
pair = json.load(sys.stdin)
print(pair["accessKeyId"], pair["secretAccessKey"])' <<<"$pair")
  use_sqs buslane "$BUSLANE_API_URL" "$id" "$secret"
}

# The same, with buslane as a front end to the three nodes at CLUSTER_URL.
start_sqs_cluster() {
  start_nats_cluster
  BUSLANE_BUS_URL="$CLUSTER_URL" start_sqs_buslane
}
