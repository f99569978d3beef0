#!/usr/bin/env bash
# Drives a Cloud TPU VM or pod slice. Run it from the root of the checkout.
set -euo pipefail

usage() {
  cat <<'TEXT'
usage: launch/tpu.sh [--dry-run] --name NAME --zone ZONE [OPTION...] COMMAND [ARGUMENT...]

commands:
  up ...    create, install and run; after a preemption, the same command resumes the run
  create    create the TPU, or replace one that was preempted, and wait until it is ready
  install   copy the checkout's tracked files to every worker, and install them
  run ...   start `python -m boid_jax.main --distributed ...` on every worker, detached
  logs [N]  follow the logs of all workers, or of worker N
  delete    delete the TPU

options:
  --project PROJECT
  --type TYPE        the accelerator type (default: v5litepod-16)
  --runtime VERSION  the TPU software version (default: the one for TYPE's generation)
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

name='' zone='' project='' type=v5litepod-16 runtime='' spot='' queued='' dry_run=''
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
[[ $command =~ ^(up|run|logs)$ || $# == 0 ]] || fail "options go ahead of the command: $1"

tpus() {
  local call=(gcloud compute tpus "$@" "--zone=$zone" ${project:+"--project=$project"})
  if [[ $dry_run ]]; then quote "${call[@]}"; else "${call[@]}"; fi
}

on_workers() {
  tpus tpu-vm ssh "$name" "--worker=$1" "--command=$2"
}

# From https://cloud.google.com/tpu/docs/runtimes.
choose_runtime() {
  [[ $runtime ]] || case $type in
    v[234]-*) runtime=tpu-ubuntu2204-base ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    *) fail "no software version is known for --type $type; give --runtime" ;;
  esac
}

check_workdir() {
  [[ " $* " =~ \ --workdir[=\ ]gs:// ]] || fail "all workers must share the workdir: give --workdir=gs://BUCKET/PATH"
}

# To reach several workers, gcloud wants its key in ssh-agent, unless the agent is empty and the
# key has no passphrase. It finds out only once the TPU is being paid for. It makes a missing key.
check_key() {
  local key=~/.ssh/google_compute_engine held
  [[ -f $key && ! $dry_run ]] || return 0
  if held=$(ssh-add -l 2>/dev/null); then
    [[ $held == *"$(ssh-keygen -lf "$key" | cut -d ' ' -f 2)"* ]]
  else
    ssh-keygen -y -P '' -f "$key" >/dev/null 2>&1
  fi || fail "gcloud's key is not in ssh-agent; run: ssh-add $key"
}

# Prints nothing if there is no such resource. `describe` would fail then, as it does offline.
state_of() {
  tpus "$1" list "--format=value(name.basename(),$2)" | awk -v name="$name" '$1 == name { print $2 }'
}

state() {
  local queue node
  if [[ $queued ]]; then
    queue=$(state_of queued-resources state.state) || return
    [[ $queue == ACTIVE ]] || { echo "$queue" && return; }
  fi
  # A queued resource may still be ACTIVE when its TPU has been preempted.
  node=$(state_of tpu-vm state) || return
  echo "${node:-${queue-}}"
}

request() {
  if [[ $queued ]]; then
    tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
      "--runtime-version=$runtime" ${spot:+--spot}
  else
    tpus tpu-vm create "$name" "--accelerator-type=$type" "--version=$runtime" ${spot:+--spot}
  fi
}

delete() {
  if [[ $queued ]]; then
    tpus queued-resources delete "$name" --force --quiet
  else
    tpus tpu-vm delete "$name" --quiet
  fi
}

create() {
  choose_runtime
  if [[ $dry_run ]]; then request && return; fi
  local now shown='' requested=''
  while true; do
    now=$(state)
    [[ ! $now || $now == "$shown" ]] || echo "$name is $now" >&2
    shown=$now
    case $now in
      READY) return ;;
      STOPPED) fail "start $name with gcloud, or delete it" ;;
      '' | FAILED | SUSPENDED | PREEMPTED | TERMINATED)
        [[ ! $requested ]] || fail "$name was ${now:-deleted} before it was ready; the same command tries again"
        # A resource that has ended never starts again, and keeps its name until it is deleted.
        if [[ $now ]]; then delete; else request; requested=yes; fi
        ;;
    esac
    sleep 15
  done
}

# A run holds this lock until it ends. gcloud repeats a command whose connection dropped.
idle="exec 9>boid_jax.lock; flock -n 9 || { echo 'error: a run is still going' >&2; exit 2; }"

install() {
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  [[ $dry_run ]] || git ls-files -z | tar --null -T - -czf "$scratch/boid_jax.tar.gz"
  tpus tpu-vm scp "$scratch/boid_jax.tar.gz" "$name:" --worker=all
  # The TPU images have an older Python than JAX needs, so uv fetches one.
  on_workers all "$idle; mkdir -p boid_jax && tar -xzf boid_jax.tar.gz -C boid_jax && cd boid_jax \
&& python3 -m pip install --user uv && python3 -m uv venv --allow-existing --python 3.12 .venv \
&& python3 -m uv pip install --python .venv -e '.[tpu]'"
}

run() {
  on_workers all "$idle; cd boid_jax && { nohup .venv/bin/python -m boid_jax.main --distributed $(quote "$@") \
>>train.log 2>&1 </dev/null & }"
}

case $command in
  up) check_workdir "$@"; check_key; create; install; run "$@" ;;
  create) create ;;
  install) check_key; install ;;
  run) check_workdir "$@"; check_key; run "$@" ;;
  # Only JAX's first process logs progress, and it may be on any worker.
  logs) check_key; on_workers "${1:-all}" "tail -n 100 -f boid_jax/train.log | sed -u \"s/^/\$(hostname): /\"" ;;
  delete) delete ;;
  *) fail "unknown command $command; see --help" ;;
esac
