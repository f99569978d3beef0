"""Times the Flax core as a user calls it: `PointerDecoder` under a plain `jit` and `vmap`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from boid_jax.benchmark import measure
from boid_jax.benchmark.measure import Row
from boid_jax.nn import PointerDecoder
from boid_jax.search import Orders

WIDTH = 128
BATCH_SIZE = 32
BEAM_SIZE = 4
JOBS = ("gradient", "sample", "top_k")
_DIRECTIONS = {"one_way": "forward", "boid": "both"}


class Problems(NamedTuple):
    """A batch of sets, each with a target order and a seed for sampling."""

    items: Float[np.ndarray, "batch n d"]
    targets: Int[np.ndarray, "batch n"]
    seeds: Int[np.ndarray, " batch"]


CoreJob = Callable[[Problems], PyTree]


def random_problems(batch_size: int, count: int, width: int, rng: np.random.Generator) -> Problems:
    """Return a batch of sets, each of `count` random items."""
    items = rng.standard_normal((batch_size, count, width), np.float32)
    indices = np.tile(np.arange(count, dtype=np.int32), (batch_size, 1))
    targets = rng.permuted(indices, axis=1)
    seeds = rng.integers(2**31, size=batch_size, dtype=np.int32)
    return Problems(items, targets, seeds)


def untrained(name: str, width: int, key: PRNGKeyArray) -> tuple[PointerDecoder, PyTree]:
    """Return an LSTM pointer decoder and its random weights. `name` is "one_way" or "boid"."""
    decoder = PointerDecoder(nn.OptimizedLSTMCell(width), _DIRECTIONS[name])
    return decoder, jax.jit(decoder.init)(key, np.zeros((2, width), np.float32))


def our_jobs(decoder: PointerDecoder, variables: PyTree, beam_size: int) -> dict[str, CoreJob]:
    """Return a function for each of `JOBS`.

    "gradient" gives the mean loss, and its gradients by the weights and by the items. "sample"
    gives an order of each set and its log probability, and "top_k" the best orders and scores.
    """

    def orders_of(variables: PyTree, items: Float[ArrayLike, "n d"]) -> Orders:
        return decoder.apply(variables, items)  # type: ignore[return-value]

    def gradient(variables: PyTree, problems: Problems) -> PyTree:
        def mean_loss(variables: PyTree, items: Float[Array, "batch n d"]) -> Float[Array, ""]:
            losses = jax.vmap(lambda one_set, target: orders_of(variables, one_set).loss(target))
            return losses(items, problems.targets).mean()

        return jax.value_and_grad(mean_loss, argnums=(0, 1))(variables, problems.items)

    def sample(variables: PyTree, problems: Problems) -> PyTree:
        def sample_one(items: Float[ArrayLike, "n d"], seed: Int[ArrayLike, ""]) -> PyTree:
            orders = orders_of(variables, items)
            order = orders.sample(jax.random.key(seed))
            return order, orders.log_prob(order)

        return jax.vmap(sample_one)(problems.items, problems.seeds)

    def top_k(variables: PyTree, problems: Problems) -> PyTree:
        return jax.vmap(lambda items: orders_of(variables, items).top_k(beam_size))(problems.items)

    jobs = {"gradient": gradient, "sample": sample, "top_k": top_k}
    return {name: functools.partial(jax.jit(job), variables) for name, job in jobs.items()}


def rows(
    counts: Sequence[int], repeats: int, least_seconds: float, seed: int, with_torch: bool
) -> Iterator[Row]:
    """Time a pointer decoder's gradient, sampling and beam search, on sets of random items.

    There is a row for each of those jobs, each size of set, each decoder and each implementation.

    Args:
        counts: The numbers of items in a set.
        repeats: How many measurements give each median.
        least_seconds: A measurement repeats its call until this much time has passed.
        seed: Decides the weights and the items.
        with_torch: Whether to time the one-way pointer in PyTorch too.
    """
    jobs_by_contender = {}  # A contender is a (decoder, implementation).
    weights = {}
    for name in _DIRECTIONS:
        module, weights[name] = untrained(name, WIDTH, jax.random.key(seed))
        jobs_by_contender[name, "boid_jax"] = our_jobs(module, weights[name], BEAM_SIZE)
    if with_torch:
        from boid_jax.benchmark.pytorch_pointers import torch_jobs

        jobs_by_contender["one_way", "torch"] = torch_jobs(weights["one_way"], BEAM_SIZE)

    rng = np.random.default_rng(seed)
    for job in JOBS:
        calls = {contender: jobs[job] for contender, jobs in jobs_by_contender.items()}
        for count in counts:
            problems = random_problems(BATCH_SIZE, count, WIDTH, rng)
            first_call_seconds = {
                contender: measure.seconds(call, problems) for contender, call in calls.items()
            }
            times: dict[tuple[str, str], list[float]] = {contender: [] for contender in calls}
            for _ in range(repeats):
                problems = random_problems(BATCH_SIZE, count, WIDTH, rng)
                for contender, call in calls.items():
                    times[contender].append(_ms_per_call(call, problems, least_seconds))
            for (decoder, implementation), samples in times.items():
                yield {
                    "job": job,
                    "items": count,
                    "decoder": decoder,
                    "implementation": implementation,
                    "device": measure.device_of(implementation),
                    "first_call_seconds": first_call_seconds[decoder, implementation],
                    **measure.spread("ms_per_batch", samples),
                }


def _ms_per_call(job: CoreJob, problems: Problems, least_seconds: float) -> float:
    """Call a job until `least_seconds` have been spent, and return a call's mean time."""
    call_seconds = [measure.seconds_after_a_pause(functools.partial(job, problems))]
    while sum(call_seconds) < least_seconds:
        call_seconds.append(measure.seconds(job, problems))
    return 1000 * sum(call_seconds) / len(call_seconds)
