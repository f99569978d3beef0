"""The machine that we run on: its backend, compiled programs, threads, memory and hosts."""
