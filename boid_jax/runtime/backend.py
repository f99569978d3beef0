"""All that we do differently on a CPU, a GPU and a TPU.

Every choice is about speed, so a test can make a CPU take an accelerator's by replacing `current`.
"""

import dataclasses
import functools
from pathlib import Path

import jax

_CPU_INFO = Path("/proc/cpuinfo")


@dataclasses.dataclass(frozen=True)
class Backend:
    """How to run on one kind of device.

    Attributes:
        is_accelerator: Whether it is a GPU or a TPU. A run then has other defaults.
        batch_scale: How many times larger than a CPU's its batches are.
        padding_is_cheap: Whether to pad inputs to a few shapes, since compiling a shape costs
            more than running its padding.
        tanh_by_fractions: Whether the pointer computes tanh from exponentials. On a GPU that is
            five times as slow as tanh itself, and compiles slowly too.
        all_pairs_at_once: Whether BERSON encodes all of a paragraph's pairs in one call when it
            trains, and not one pair for each sentence at a time.
        narrow_dtypes: The precisions below float32 for which it has instructions.
        compiler_options: What we ask of XLA.
    """

    is_accelerator: bool
    batch_scale: int
    padding_is_cheap: bool
    tanh_by_fractions: bool
    all_pairs_at_once: bool
    narrow_dtypes: tuple[str, ...]
    compiler_options: dict[str, int | bool]


TPU = Backend(
    is_accelerator=True,
    batch_scale=16,
    padding_is_cheap=True,
    tanh_by_fractions=False,
    all_pairs_at_once=True,
    narrow_dtypes=("bfloat16",),
    compiler_options={},
)
# Tuning Triton's matrix products takes far longer than it saves.
GPU = dataclasses.replace(TPU, compiler_options={"xla_gpu_enable_triton_gemm": False})


@functools.cache
def cpu() -> Backend:
    """Return the settings that run fastest on this machine's CPU."""
    flags = _CPU_INFO.read_text("utf-8") if _CPU_INFO.exists() else ""
    # These are sought anywhere in the text, so "_bf16" finds both avx512_bf16 and amx_bf16.
    flag_of_dtype = {"int8": "avx512_vnni", "bfloat16": "_bf16"}
    return Backend(
        is_accelerator=False,
        batch_scale=1,
        padding_is_cheap=False,
        tanh_by_fractions=True,
        all_pairs_at_once=False,
        narrow_dtypes=tuple(dtype for dtype, flag in flag_of_dtype.items() if flag in flags),
        # By default, XLA uses only half the width of the widest vectors.
        compiler_options={"xla_cpu_prefer_vector_width": 512},
    )


def current() -> Backend:
    """Return the speed settings for JAX's default backend. An unknown one is treated as a TPU."""
    name = jax.default_backend()
    if name == "cpu":
        return cpu()
    return GPU if name == "gpu" else TPU
