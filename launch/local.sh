#!/usr/bin/env bash
# Several processes on this machine's CPU, each in the part of a host, talking over loopback:
#   launch/local.sh PROCESSES DEVICES_EACH --config=configs/demo.py
set -uo pipefail

if [[ ! ${1-} =~ ^[1-9][0-9]*$ || ! ${2-} =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: launch/local.sh PROCESSES DEVICES_EACH --config=FILE [FLAG...]" >&2
  exit 2
fi
count=$1 python=${PYTHON:-python3}
export JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=$2
shift 2
port=$("$python" -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])') || exit

pids=()
trap 'kill -TERM "${pids[@]}" 2>/dev/null' TERM INT
for ((index = 0; index < count; index++)); do
  "$python" -m boid_jax.main --coordinator="127.0.0.1:$port" --process_count="$count" \
    --process_index="$index" "$@" &
  pids+=($!)
done

status=0
for pid in "${pids[@]}"; do
  # A signal interrupts `wait`, while the process is still saving.
  until wait "$pid"; code=$?; ! kill -0 "$pid" 2>/dev/null; do :; done
  ((status)) || status=$code
done
exit "$status"
