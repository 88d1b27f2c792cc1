# shellcheck shell=bash
# Installs and starts the real programs that buslane is tested and measured against.
#
# Source this from the repository root. Everything is installed under .peers/ at the versions
# pinned in interop/, listens on loopback on a free port, and is stopped when the script exits.

PEERS="$PWD/.peers"
TARGET="${CARGO_TARGET_DIR:-$PWD/target}"
SCRATCH="$(mktemp -d)"
export NATS_SERVER="$PEERS/bin/nats-server"
export NATS_CLI="$PEERS/bin/nats"
started=()

fail() {
  echo "error: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || fail "$1 is needed and is not on PATH"
}

# install_once NAME PIN_FILE COMMAND...: runs the command unless it has run for these pins.
install_once() {
  local stamp="$PEERS/$1.installed" pins="$2"
  shift 2
  mkdir -p "$PEERS"
  (
    # Scripts that run side by side may want the same peer.
    flock 9
    cmp -s "$pins" "$stamp" && exit
    "$@" 9>&-
    cp "$pins" "$stamp"
  ) 9>"$stamp.lock"
}

copy_jars() {
  # Jars of earlier pins would stay on the class path.
  rm -rf "$1"
  mvn --quiet --batch-mode --file "${@:2}" dependency:copy-dependencies -DoutputDirectory="$1"
}

# install_from_maven NAME POM [OPTION...]: puts its dependencies in $PEERS/NAME.
install_from_maven() {
  need java
  need mvn
  install_once "$1" "$2" copy_jars "$PEERS/$1" "${@:2}"
}

install_debian() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  need apt-get
  mkdir -p "$PEERS"
  (
    flock 9
    "${as_root[@]}" apt-get update --quiet=2 9>&-
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install --quiet=2 --yes --no-install-recommends "$@" >/dev/null 9>&-
  ) 9>"$PEERS/debian.lock"
}

install_nats_server() {
  need go
  install_once nats-server interop/go/go.mod \
    go -C interop/go build -o "$NATS_SERVER" github.com/nats-io/nats-server/v2
}

install_nats_cli() {
  need go
  install_once nats-cli interop/go/go.mod \
    go -C interop/go build -o "$NATS_CLI" github.com/nats-io/natscli/nats
}

install_python() {
  need python3
  [ -x "$PEERS/venv/bin/pip" ] || python3 -m venv "$PEERS/venv"
  install_once python interop/python/requirements.txt \
    "$PEERS/venv/bin/pip" install --quiet --disable-pip-version-check \
    --requirement interop/python/requirements.txt
}

install_node() {
  need npm
  [ -d interop/node/node_modules ] || rm -f "$PEERS/node.installed"
  install_once node interop/node/package-lock.json npm --prefix interop/node ci
}

install_python_sdk_tools() {
  need python3
  [ -x "$PEERS/sdk-venv/bin/pip" ] || python3 -m venv "$PEERS/sdk-venv"
  install_once python-sdk sdk/python/requirements-dev.txt \
    "$PEERS/sdk-venv/bin/pip" install --quiet --disable-pip-version-check \
    --requirement sdk/python/requirements-dev.txt
}

install_typescript_sdk_tools() {
  local sdk=sdk/typescript
  need npm
  cmp -s $sdk/package-lock.json $sdk/node_modules/.installed && return
  npm --prefix $sdk ci --no-audit --no-fund
  cp $sdk/package-lock.json $sdk/node_modules/.installed
}

# Sets BUSLANE to a fresh debug build, unless it names a program already.
# --tests selects the same dependency features as `cargo test`, so the two share one build.
build_buslane() {
  [ -z "${BUSLANE:-}" ] || return 0
  cargo build --locked --workspace --bins --tests
  export BUSLANE="$TARGET/debug/buslane"
}

# spawn LOG COMMAND...: starts a server in the background.
spawn() {
  local log="$1"
  shift
  "$@" >"$log" 2>&1 &
  started+=("$!")
}

# await_line LOG PATTERN: prints the first match in the log, waiting up to a minute for one.
await_line() {
  local try
  for ((try = 0; try < 600; try++)); do
    grep --max-count=1 --only-matching --extended-regexp "$2" "$1" 2>/dev/null && return
    sleep 0.1
  done
  cat "$1" >&2
  fail "the server never logged: $2"
}

stop_servers() {
  ((${#started[@]})) || return 0
  kill "${started[@]}" 2>/dev/null || true
  wait "${started[@]}" 2>/dev/null || true
  started=()
}
trap 'stop_servers; rm -rf "$SCRATCH"' EXIT

# spawn_nats_server DIRECTORY [CONFIG_LINE...]: the payload limit is raised to buslane's own.
spawn_nats_server() {
  local directory="$1"
  shift
  printf '%s\n' 'listen: "127.0.0.1:-1"' 'max_payload: 8MB' \
    "jetstream { store_dir: \"$directory\" }" "$@" >"$directory/config"
  spawn "$directory/log" "$NATS_SERVER" --config "$directory/config"
}

await_nats_url() {
  local line
  line="$(await_line "$1/log" 'client connections on [0-9.:]+')" || exit
  echo "nats://${line##* }"
}

# Sets NATS_URL.
start_nats_server() {
  local directory
  install_nats_server
  directory="$(mktemp -d -p "$SCRATCH")"
  spawn_nats_server "$directory"
  NATS_URL="$(await_nats_url "$directory")"
  export NATS_URL
}

# start_nats_cluster [CLUSTER_SETTING]: sets CLUSTER_URL to the seeds of three nodes that have
# elected a JetStream leader.
start_nats_cluster() {
  local root node routes ports urls=()
  install_nats_server
  need python3
  root="$(mktemp -d -p "$SCRATCH")"
  # Routes name each other, so these ports must be known before any node starts.
  read -ra ports < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(listener.getsockname()[1] for listener in held))')
  routes="$(printf '"nats://127.0.0.1:%s",' "${ports[@]}")"
  for node in 0 1 2; do
    mkdir "$root/$node"
    spawn_nats_server "$root/$node" "server_name: node$node" \
      "cluster { name: interop, listen: \"127.0.0.1:${ports[node]}\", routes: [$routes], ${1:-} }"
  done
  for node in 0 1 2; do
    await_line "$root/$node/log" 'cluster (new )?metadata leader' >/dev/null
    urls+=("$(await_nats_url "$root/$node")")
  done
  CLUSTER_URL="$(IFS=, && echo "${urls[*]}")"
}

# With several routes between two nodes, the answer to a create can overtake the new stream's or
# consumer's subscriptions, and any NATS client's next request then finds no responder.
start_single_route_cluster() {
  start_nats_cluster 'pool_size: -1'
}

# Sets NATS_URL, BUSLANE_API_URL, and BUSLANE_TOKEN for the org "acme".
start_buslane() {
  local directory ready
  directory="$(mktemp -d -p "$SCRATCH")"
  spawn "$directory/log" "$BUSLANE" serve --data-dir "$directory/data" \
    --port 0 --ops-port 0 --bus-port 0
  ready="$(await_line "$directory/log" '^ready api=.*')"
  [[ $ready =~ api=([^ ]+).*bus=([^ ]+) ]] || fail "unexpected ready line: $ready"
  export BUSLANE_API_URL="${BASH_REMATCH[1]}" NATS_URL="${BASH_REMATCH[2]}"
  BUSLANE_TOKEN="$("$BUSLANE" token --org acme --data-dir "$directory/data")"
  export BUSLANE_TOKEN
}

# start_tenant_instance CONFIG DIRECTORY FLAG...: sets `api`, `nats` and `websocket` to its URLs.
start_tenant_instance() {
  local config="$1" directory="$2" ready
  shift 2
  mkdir -p "$directory"
  spawn "$directory/log" "$BUSLANE" serve --config "$config" --data-dir "$directory/data" \
    --port 0 --ops-port 0 --bus-port 0 --nats-port 0 --nats-websocket "$@"
  ready="$(await_line "$directory/log" '^ready api=.*')"
  [[ $ready =~ api=([^ ]+).*\ nats=([^ ]+)\ websocket=([^ ]+)$ ]] ||
    fail "unexpected ready line: $ready"
  api="${BASH_REMATCH[1]}" nats="${BASH_REMATCH[2]}" websocket="${BASH_REMATCH[3]}"
}

# through_tenant_port embedded|cluster COMMAND...: runs the command against the tenant port of one
# instance, or of two on a cluster. A relay reads all that clients are sent without TLS, and the
# org's name in it fails the run. The command finds these variables:
#
#   NATS_URL, TENANT_WEBSOCKET_URL   the instances in turn
#   TENANT_INSTANCE_URLS             each instance, or the only one twice, separated by a comma
#   TENANT_API_URL                   the first instance's HTTP API
#   TENANT_BUS, TENANT_ORG           "embedded" or "cluster", and the org's name
#   TENANT_TOKEN                     a token for all of that org
#   TENANT_CONFIG                    the --config for `buslane token`
through_tenant_port() {
  local -x TENANT_BUS="$1" TENANT_ORG=unspokenorg4217 TENANT_TOKEN TENANT_CONFIG TENANT_API_URL
  local -x NATS_URL TENANT_WEBSOCKET_URL TENANT_INSTANCE_URLS
  local root api nats websocket ports websockets ready relayed
  shift
  install_nats_cli
  build_buslane
  root="$(mktemp -d -p "$SCRATCH")"
  go -C interop/go build -o "$root/relay" ./relay

  TENANT_CONFIG="$root/buslane.toml"
  printf '%s = "%s"\n' data_dir "$root/first/data" signing_key "$root/key.json" >"$TENANT_CONFIG"
  TENANT_TOKEN="$("$BUSLANE" token --org "$TENANT_ORG" --config "$TENANT_CONFIG")"
  if [ "$TENANT_BUS" = cluster ]; then
    start_single_route_cluster
    echo "bus_url = \"$CLUSTER_URL\"" >>"$TENANT_CONFIG"
  fi
  start_tenant_instance "$TENANT_CONFIG" "$root/first"
  TENANT_API_URL="$api" ports="${nats#*//}" websockets="${websocket#*//}"
  [ "$TENANT_BUS" != cluster ] || start_tenant_instance "$TENANT_CONFIG" "$root/second"
  ports+=",${nats#*//}" websockets+=",${websocket#*//}"

  # Its stderr is ours, so that a finding shows beside the test that it fails.
  "$root/relay" "$TENANT_ORG" "$ports" "$websockets" "${ports%,*}" "${ports#*,}" >"$root/relay.log" &
  started+=("$!")
  ready="$(await_line "$root/relay.log" '^ready .*')"
  read -ra relayed <<<"${ready#ready }"
  NATS_URL="nats://${relayed[0]}" TENANT_WEBSOCKET_URL="ws://${relayed[1]}"
  TENANT_INSTANCE_URLS="nats://${relayed[2]},nats://${relayed[3]}"

  "$@"
  ! grep --quiet '^leak ' "$root/relay.log" || fail "a client was sent the org's name"

  echo "--> the relay must notice a stream that is named after the org"
  HOME="$root" "$NATS_CLI" --token "$TENANT_TOKEN" stream add "$TENANT_ORG" --subjects probe \
    --defaults >/dev/null 2>&1 || true
  await_line "$root/relay.log" '^leak ' >/dev/null
}

# run_steps DEFAULT_STEPS [STEP...]: calls step_NAME for each step asked for, or else for all.
run_steps() {
  local all="$1" step begun
  shift
  for step in "$@"; do
    declare -F "step_${step//-/_}" >/dev/null || fail "no step named '$step'; there are: $all"
  done
  for step in ${*:-$all}; do
    echo "==> $step"
    begun=$SECONDS
    "step_${step//-/_}"
    stop_servers
    echo "==> $step took $((SECONDS - begun))s"
  done
}
