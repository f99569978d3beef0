#!/usr/bin/env bash
# Drives a Cloud TPU VM or pod slice. Run it from the root of the checkout.
set -euo pipefail

usage() {
  cat <<'TEXT'
usage: launch/tpu.sh [--dry-run] --name NAME --zone ZONE [OPTION...] COMMAND [ARGUMENT...]

commands:
  check ... check a run against TYPE and print its plan, with no call to gcloud
  up ...    check, create, install and run; after a preemption, the same command resumes the run
  create    create the TPU, or replace one that was preempted, and wait until it is ready
  install   copy the checkout's tracked files to every worker, and install them
  run ...   check, and start `python -m boid_jax.main --distributed ...` on every worker, detached
  status    show the TPU's state, whether the run lives, and its last step
  stop      make the run save and end, and wait until it has
  logs [N]  follow the logs of all workers, or of worker N
  delete    delete the TPU, as soon as its state allows that

options:
  --project PROJECT
  --type TYPE        the accelerator type (default: v5litepod-16)
  --runtime VERSION  the TPU software version (default: the one for TYPE's generation)
  --spot             use spot capacity
  --queued           create or delete through a queued resource
  --delete-when-done have the workers delete the TPU once the run has ended, failed or been stopped
  --mounted FOLDER   a folder that you have put on every worker yourself
  --dry-run          print the gcloud commands and run none

The check runs here, in $PYTHON (default: python3), which needs boid_jax's dependencies.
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
mounted='' delete_when_done='' requested='' ready='' started='' scratch=''
poll_seconds=15 tries=4 # of a call to gcloud that may fail for a moment
while [[ ${1-} == -* ]]; do
  if [[ $1 == *=* ]]; then set -- "${1%%=*}" "${1#*=}" "${@:2}"; fi
  case $1 in
    --name | --zone | --project | --type | --runtime | --mounted)
      (($# > 1)) || fail "$1 needs a value"
      printf -v "${1#--}" %s "$2"
      shift
      ;;
    --spot) spot=yes ;;
    --queued) queued=yes ;;
    --delete-when-done) delete_when_done=yes ;;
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
[[ $command =~ ^(check|up|run|logs)$ || $# == 0 ]] || fail "options go ahead of the command: $1"

if [[ $command =~ ^(check|up|create)$ && $type =~ ^(tpu|v)([7-9]|[1-9][0-9]) ]]; then
  fail "--type $type is not served by the Cloud TPU API, which this script drives; use GKE"
fi
if [[ $queued ]]; then resource='queued-resources'; else resource='tpu-vm'; fi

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

# Prints the type's hosts, and the JAX devices of each. A name counts cores up to v5p, where a chip
# has two, and JAX joins those into one device from v4 on. A chip of v5e or v6e has one core.
topology() {
  local count=${type##*-} devices each
  [[ $count =~ ^[1-9][0-9]*$ ]] || fail "--type $type must end in a size, as v5litepod-16 does"
  case $type in
    v[23]-*) devices=$count each=8 ;;
    v4-* | v5p-*) devices=$((count / 2)) each=4 ;;
    v5litepod-* | v6e-*) devices=$count each=$((count > 8 ? 4 : count)) ;;
    *)
      echo "warning: the devices of --type $type are not known, so the batch is checked for one" >&2
      devices=1 each=1
      ;;
  esac
  ((devices > 0 && devices % each == 0)) || fail "there is no --type $type"
  echo "$((devices / each))x$each"
}

# The plan goes to standard error, so that a dry run's output is a script.
check() {
  local word before='' shape
  workdir=''
  for word in "$@"; do
    if [[ $word == --workdir=* || $before == --workdir ]]; then workdir=${word#--workdir=}; fi
    before=$word
  done
  [[ $workdir == gs://?* ]] || fail "all workers must share the workdir: give --workdir=gs://BUCKET/PATH"
  [[ -f launch/worker.sh ]] || fail "run this from the root of the checkout"
  shape=$(topology)
  "${PYTHON:-python3}" -m boid_jax.main "--check=$shape" \
    --visible=<(git ls-files -z && printf %s "$mounted") "$@" >&2 ||
    fail "the run did not pass its check for --type $type"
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

# Each `return` names its status: within a trap, a bare one gives that of the script.
state() {
  local queue node
  if [[ $queued ]]; then
    queue=$(state_of queued-resources state.state) || return 1
    [[ $queue == ACTIVE ]] || { echo "$queue" && return 0; }
  fi
  # A queued resource may still be ACTIVE when its TPU has been preempted.
  node=$(state_of tpu-vm state) || return 1
  echo "${node:-${queue-}}"
}

# A wait of hours must outlast a dropped connection.
state_with_retries() {
  local try
  for ((try = 1; try < tries; try++)); do
    if state; then return 0; fi
    sleep "$poll_seconds"
  done
  state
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

# Waits for a state in which the TPU can be deleted. Succeeds only if it is gone.
delete_when_possible() {
  local now shown='' failures=0
  while true; do
    now=$(state_with_retries) || return 1
    [[ ! $now || $now == "$shown" ]] || echo "$name is $now" >&2
    shown=$now
    case $now in
      '') return 0 ;;
      PROVISIONING | SUSPENDING | DELETING) ;;
      *)
        if delete; then return 0; fi
        [[ $now == CREATING ]] || failures=$((failures + 1))
        ((failures < tries)) || return 1
        ;;
    esac
    sleep "$poll_seconds"
  done
}

delete_command() {
  if [[ $dry_run ]]; then delete && return; fi
  local now
  now=$(state_with_retries)
  [[ $now ]] || fail "$zone has no $resource named $name; check --zone, --project and --queued"
  delete_when_possible || fail "$name was NOT deleted, and may still be billed"
}

create() {
  choose_runtime
  if [[ $dry_run ]]; then request && return; fi
  local now shown=''
  while true; do
    now=$(state_with_retries)
    [[ ! $now || $now == "$shown" ]] || echo "$name is $now" >&2
    shown=$now
    case $now in
      READY) ready=yes && return ;;
      STOPPED) fail "start $name with gcloud, or delete it" ;;
      '' | FAILED | SUSPENDED | PREEMPTED | TERMINATED)
        if [[ $requested ]]; then
          # What has ended is not billed, and `describe` can still tell why it ended.
          [[ $now && $delete_when_done ]] || requested=''
          fail "$name was ${now:-absent} before it was ready; the same command tries again"
        elif [[ $now ]]; then
          delete # A resource that has ended never starts again, and keeps its name.
        else
          # A request goes on when gcloud is interrupted or times out. Only the state can tell.
          requested=yes
          request || echo "gcloud failed; looking whether its request goes on" >&2
        fi
        ;;
    esac
    sleep "$poll_seconds"
  done
}

# A run holds this lock until it ends. gcloud repeats a command whose connection dropped.
idle="exec 9>boid_jax.lock; flock -n 9 || { echo 'error: a run is still going' >&2; exit 2; }"

pack() {
  scratch=$(mktemp -d)
  [[ $dry_run ]] || git ls-files -z | tar --null -T - -czf "$scratch/boid_jax.tar.gz"
}

install() {
  tpus tpu-vm scp "$scratch/boid_jax.tar.gz" "$name:" --worker=all
  # The TPU images have an older Python than JAX needs, so uv fetches one.
  on_workers all "$idle; mkdir -p boid_jax && tar -xzf boid_jax.tar.gz -C boid_jax && cd boid_jax \
&& python3 -m pip install --user uv && python3 -m uv venv --allow-existing --python 3.12 .venv \
&& python3 -m uv pip install --python .venv -e '.[tpu]'"
}

# Prints a call of gcloud for a worker, on the release track that its $track names.
on_track() {
  local call
  call=$(dry_run=yes "$@")
  echo "gcloud \$track ${call#gcloud }"
}

# With --delete-when-done the workers do the deleting, since this machine may be asleep by then.
# Each of them tries, in case another has died, and first gives the rest time to save their logs.
# A worker's gcloud may be so old that it has queued resources only in `alpha`. So each worker
# finds a track on which it can see the very resource that it is to delete, or starts no run.
run() {
  local first=true afterwards='' save_log describe
  if [[ $delete_when_done ]]; then
    save_log="gcloud storage cp train.log $(quote "${workdir%/}/.logs/")\$(hostname).log"
    describe="$(on_track tpus "$resource" describe "$name" --quiet) >/dev/null"
    first="export track=; $describe 2>&1 || track=alpha"
    first+="; touch train.log && $save_log && $describe || { echo 'error: the workers must be \
able to write to the bucket, and to manage $resource with their gcloud' >&2; exit 2; }"
    afterwards="$save_log; echo 'deleting the TPU in two minutes'; sleep 120"
    afterwards+="; for try in \$(seq $tries); do $(on_track delete) --async && exit; sleep 60; done"
    afterwards+="; echo 'error: this worker could not delete the TPU'; $save_log"
  fi
  on_workers all "$idle; cd boid_jax || exit; $first; nohup launch/worker.sh $(quote "$afterwards") \
.venv/bin/python -m boid_jax.main --distributed $(quote "$@") >>train.log 2>&1 </dev/null &"
  started=yes
}

# The lock shows that the process number is not left over from before a reboot.
lives='! flock -n boid_jax.lock true && [ -f boid_jax/train.pid ]'
named="sed \"s/^/\$(hostname): /\""

status() {
  local now=READY
  if [[ $dry_run ]]; then
    tpus tpu-vm list
  else
    now=$(state)
    echo "$name is ${now:-absent}"
  fi
  [[ $now == READY ]] || return 0
  check_key
  on_workers all "{ if $lives; then echo running; else echo 'not running'; fi; \
{ grep -a 'step [0-9]' boid_jax/train.log | tail -n 1; tail -n 1 boid_jax/train.log; } 2>/dev/null | uniq; } | $named"
}

stop() {
  on_workers all "{ if $lives; then kill -TERM \$(cat boid_jax/train.pid); while $lives; do sleep 1; done; \
tail -n 2 boid_jax/train.log; else echo 'not running'; fi; } | $named"
}

# A TPU that this command requested, and on which it started no run, would never delete itself.
# `up` withdraws a request that it gives up. A TPU that is ready goes only with --delete-when-done.
clean_up() {
  local status=$? by_hand
  set +e # The terminal may be gone, and a message that fails must not stop the deleting.
  [[ ! $scratch ]] || rm -rf "$scratch"
  [[ $requested && ! $started && $status != 0 ]] || return
  by_hand=$(quote "$0" --name "$name" --zone "$zone" ${project:+--project "$project"} ${queued:+--queued} delete)
  if [[ $command == up && ($delete_when_done || ! $ready) ]]; then
    echo "no run was started, so $name must go. If you interrupt this wait, run: $by_hand" >&2
    [[ $ready ]] || sleep "$poll_seconds" # A request that was just sent may not be listed yet.
    if delete_when_possible; then
      echo "$name is gone" >&2
      return
    fi
  fi
  echo "$name was NOT deleted, and is billed whenever it is ready. To delete it, run: $by_hand" >&2
}
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

case $command in
  check) check "$@" ;;
  up) choose_runtime; check "$@"; check_key; pack; create; install; run "$@" ;;
  create) create ;;
  install) check_key; pack; install ;;
  run) check "$@"; check_key; run "$@" ;;
  status) status ;;
  stop) check_key; stop ;;
  # Only JAX's first process logs progress, and it may be on any worker.
  logs) check_key; on_workers "${1:-all}" "tail -n 100 -f boid_jax/train.log | sed -u \"s/^/\$(hostname): /\"" ;;
  delete) delete_command ;;
  *) fail "unknown command $command; see --help" ;;
esac
