"""One host of two, which receives the first's weights and is then sent SIGTERM."""

import os
import signal
import sys
import time

import numpy as np
from jax.experimental import multihost_utils

from boid_jax.runtime import hosts

if __name__ == "__main__":
    coordinator, count, index = (flag.split("=")[1] for flag in sys.argv[1:])
    hosts.join(coordinator, int(count), int(index))
    allgather, gathered = multihost_utils.process_allgather, []
    multihost_utils.process_allgather = lambda x: gathered.append(x.nbytes) or allgather(x)
    weights = np.random.default_rng(0).normal(size=100_000)
    np.testing.assert_array_equal(hosts.on_primary(lambda: weights), weights)
    assert max(gathered) < 100
    assert hosts.on_each(lambda: index * (1 + 99 * int(index))) == ["0", "1" * 100]
    time.sleep(0.5)  # So that the other host has its result too.
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(5)
