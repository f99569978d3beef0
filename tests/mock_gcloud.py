"""Stands in for `gcloud compute tpus`, by the states that Cloud TPU's documentation describes.

`$HOME/cloud.json` holds the states through which the queued resource and the TPU will pass, one
for each listing, and under `created` those that a new request gives them. `ssh` is that
command's status. Buckets are folders in `$HOME/buckets`.

`tracks` lists the release tracks that have queued resources. `failures` counts, by verb, the calls
that are still to fail. `after_create` is "timeout", or a signal for the script whose process
number is in `$HOME/pid`.
"""

import json
import os
import signal
import sys
from pathlib import Path

home, arguments = Path.home(), sys.argv[1:]
with (home / "calls").open("a") as log:
    print(json.dumps(arguments), file=log)
cloud = json.loads((home / "cloud.json").read_text())
track = arguments.pop(0) if arguments[0] == "alpha" else "ga"
kind, verb = arguments[2:4]
states = cloud.get(kind, [])
if cloud.get("offline"):
    sys.exit("no connection")
if kind == "queued-resources" and track not in cloud.get("tracks", ["ga", "alpha"]):
    sys.exit("Invalid choice: 'queued-resources'")
problem = None
if cloud.get("failures", {}).get(verb):
    cloud["failures"][verb] -= 1
    problem = "the service is unavailable"
elif arguments[:2] == ["storage", "cp"]:
    target = home / "buckets" / arguments[3].removeprefix("gs://")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(Path(arguments[2]).read_bytes())
elif verb == "list":
    print("pod-2\tPREEMPTED")
    if states:
        print(f"pod\t{states.pop(0) if len(states) > 1 else states[0]}")
elif verb == "create":
    if states or cloud.get("tpu-vm"):
        sys.exit("ALREADY_EXISTS")
    cloud |= cloud["created"]
    problem = cloud.get("after_create")
    if problem not in (None, "timeout"):
        os.kill(int((home / "pid").read_text()), signal.Signals[problem])
elif verb == "delete":
    if states[0] in ("CREATING", "PROVISIONING", "SUSPENDING"):
        sys.exit("not supported in this state")
    cloud |= {kind: [], "tpu-vm": []}
elif cloud.get("tpu-vm") != ["READY"] or cloud.get("queued-resources", []) not in ([], ["ACTIVE"]):
    sys.exit("the TPU cannot be connected to")
elif verb == "ssh":
    sys.exit(cloud.get("ssh", 0))
(home / "cloud.json").write_text(json.dumps(cloud))
sys.exit(problem)
