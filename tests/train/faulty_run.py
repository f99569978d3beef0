"""Runs the entry point, and signals itself at a chosen call: MODULE:FUNCTION:CALL:SIGNAL FLAG..."""

import importlib
import itertools
import os
import sys

from boid_jax.main import main

if __name__ == "__main__":
    module, name, call, number = sys.argv[1].split(":")
    owner = importlib.import_module(f"boid_jax.{module}")
    original, calls = getattr(owner, name), itertools.count(1)

    def faulty(*arguments, **options):
        if str(next(calls)) == call or (arguments and str(arguments[0]).endswith(f"/{call}")):
            os.kill(os.getpid(), int(number))
        return original(*arguments, **options)

    setattr(owner, name, faulty)
    main(sys.argv[2:])
