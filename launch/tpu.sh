#!/usr/bin/env bash
# Drives a Cloud TPU VM or pod slice. Run it from the root of the checkout.
set -euo pipefail

usage() {
  cat <<'TEXT'
usage: launch/tpu.sh [--dry-run] --name NAME --zone ZONE [OPTION...] COMMAND [ARGUMENT...]

commands:
  create    create the TPU
  install   copy the checkout's tracked files to every worker, and install them
  run ...   start `python -m boid_jax.main --distributed ...` on every worker, detached
  logs [N]  follow the log of worker N (default: 0)
  delete    delete the TPU

options:
  --project PROJECT
  --type TYPE        the accelerator type (default: v5litepod-16)
  --runtime VERSION  the TPU software version (default: v2-alpha-tpuv5-lite)
  --spot             use spot capacity
  --queued           create or delete through a queued resource
  --dry-run          print the gcloud commands and run none
TEXT
}

fail() {
  echo "error: $*" >&2
  exit 2
}

# Quotes each argument for a POSIX shell.
quote() {
  local word escaped="'\\''" words=()
  for word in "$@"; do
    if [[ $word =~ ^[A-Za-z0-9_./:=,@%+-]+$ ]]; then
      words+=("$word")
    else
      words+=("'${word//\'/$escaped}'")
    fi
  done
  echo "${words[*]-}"
}

name='' zone='' project='' type=v5litepod-16 runtime=v2-alpha-tpuv5-lite spot='' queued='' dry_run=''
while [[ ${1-} == -* ]]; do
  if [[ $1 == *=* ]]; then set -- "${1%%=*}" "${1#*=}" "${@:2}"; fi
  case $1 in
    --name | --zone | --project | --type | --runtime)
      (($# > 1)) || fail "$1 needs a value"
      printf -v "${1#--}" %s "$2"
      shift
      ;;
    --spot) spot=yes ;;
    --queued) queued=yes ;;
    --dry-run) dry_run=yes ;;
    -h | --help) usage && exit ;;
    *) fail "unknown option $1; see --help" ;;
  esac
  shift
done
(($#)) || fail "name a command; see --help"
[[ $name && $zone ]] || fail "--name and --zone are required, ahead of the command"
command=$1
shift
[[ $command == run || $command == logs || $# == 0 ]] || fail "options go ahead of the command: $1"

tpus() {
  local call=(gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"})
  if [[ $dry_run ]]; then quote "${call[@]}"; else "${call[@]}"; fi
}

on_workers() {
  tpus tpu-vm ssh "$name" "--worker=$1" "--command=$2"
}

case $command in
  create)
    if [[ $queued ]]; then
      tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
        "--runtime-version=$runtime" ${spot:+--spot}
    else
      tpus tpu-vm create "$name" "--accelerator-type=$type" "--version=$runtime" ${spot:+--spot}
    fi
    ;;
  install)
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    [[ $dry_run ]] || git ls-files -z | tar --null -T - -czf "$scratch/boid_jax.tar.gz"
    tpus tpu-vm scp "$scratch/boid_jax.tar.gz" "$name:" --worker=all
    # The TPU images have an older Python than JAX needs, so uv fetches one.
    on_workers all "mkdir -p boid_jax && tar -xzf boid_jax.tar.gz -C boid_jax && cd boid_jax \
&& python3 -m pip install --user uv && python3 -m uv venv --allow-existing --python 3.12 .venv \
&& python3 -m uv pip install --python .venv -e '.[tpu]'"
    ;;
  run)
    [[ " $* " =~ \ --workdir[=\ ]gs:// ]] || fail "all workers must share the workdir: give --workdir=gs://BUCKET/PATH"
    on_workers all "cd boid_jax && { nohup .venv/bin/python -m boid_jax.main --distributed $(quote "$@") \
>>train.log 2>&1 </dev/null & }"
    ;;
  logs) on_workers "${1:-0}" "tail -n 100 -f boid_jax/train.log" ;;
  delete)
    if [[ $queued ]]; then
      tpus queued-resources delete "$name" --force --quiet
    else
      tpus tpu-vm delete "$name" --quiet
    fi
    ;;
  *) fail "unknown command $command; see --help" ;;
esac
