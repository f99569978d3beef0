#!/usr/bin/env bash
# Watches a run on one worker of a TPU, for `tpu.sh run`:
#   launch/worker.sh AFTERWARDS COMMAND...
# AFTERWARDS is a shell command. It runs however the run has ended.
set -uo pipefail

afterwards=$1
shift
"$@" &
echo $! >train.pid
wait $!
echo "the run ended with status $?"
rm train.pid
eval "$afterwards"
