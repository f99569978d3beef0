"""`Part`, the base class of the encoders and decoders that a config can name."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import flax.linen as nn
from jaxtyping import Array, Float

from boid_jax.config.spec import ModelSpec
from boid_jax.nn import layers, recurrence

Inner = TypeVar("Inner", bound=nn.Module)


class Part(nn.Module):
    """The base class of encoders and decoders: a Flax module, written for one paragraph.

    Its class attributes let a config be checked before any data is read. A sentence encoder may
    also define `own_loss(tokens, order)`, and then trains by that loss and not by the decoder's.

    Attributes:
        spec: The `model` section of the config, as a frozen dataclass.
        gives: For an encoder, the optional fields of `Encoded` that it fills in. For a decoder,
            "pointer" if it has a `query`. If None, the part is judged by what it returns.
        needs: The fields of `Encoded` that it uses, and what it asks of the config: "pretrained"
            (`model.pretrained` is set), "topics" (`model.topics` is above 0), "heads" (they divide
            `hidden_size`) and "no_stop" (the model has no stop action).
        fixed: Whether training leaves its weights unchanged.
        costs_by_token: Whether a sentence encoder's time grows with the number of tokens and not
            of sentences. This decides how paragraphs are padded.
        fit_settings: The `train` settings that `Orderer.fit` changes for this sentence encoder.
    """

    spec: ModelSpec

    gives: ClassVar[tuple[str, ...] | None] = None
    needs: ClassVar[tuple[str, ...]] = ()
    fixed: ClassVar[bool] = False
    costs_by_token: ClassVar[bool] = False
    fit_settings: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        """Reset `gives` to None, for unknown, if a subclass overrides `__call__` but not `gives`.

        The parent's list of outputs may not hold for the new `__call__`.
        """
        if "__call__" in vars(cls) and "gives" not in vars(cls):
            cls.gives = None
        super().__init_subclass__(**options)

    @property
    def training(self) -> bool:
        """Whether this is a training step, in which dropout is on."""
        return self.has_rng("dropout")

    def drop(self, x: Array) -> Array:
        """Return `x` after dropout at the rate `spec.dropout`, or unchanged outside training."""
        return layers.dropout(self, x, self.spec.dropout)

    def add_loss(self, loss: Float[Array, ""]) -> None:
        """Add a term to this paragraph's training loss. Outside training, it does nothing.

        Args:
            loss: A scalar. It must be finite for the empty paragraphs that pad a batch.
        """
        self.sow("losses", "added", loss)

    @nn.nowrap
    def adopt(self, module: Inner) -> Inner:
        """Make a submodule store its weights directly under this part's path, and return it."""
        nn.share_scope(self, module)
        return module

    def matrix(self, name: str, *shape: int, gain: float = 1.0) -> Array:
        """Create a weight as a plain array, for use inside a scan, where no Flax module can run.

        Args:
            name: The weight's name within this part.
            *shape: Its shape, with the input size first.
            gain: It starts from a normal distribution with deviation `gain / sqrt(shape[0])`.

        Returns:
            The weight.

        Raises:
            flax.errors.NameInUseError: If this call has made a weight of that name already.
        """
        return layers.matrix(self, name, *shape, gain=gain)

    def lstm(self, prefix: str, width: int, size: int) -> Callable[..., Float[Array, "steps d"]]:
        """Create the weights of an LSTM, and return it as a pure function.

        Args:
            prefix: The start of the weights' names.
            width: The size of an input.
            size: The size of the hidden state.

        Returns:
            A function `(inputs, restart, reverse=False)` from inputs `[steps, width]` to hidden
            states `[steps, size]`. The state starts from zero where `restart`, `[steps]`, is set.
        """
        return recurrence.make_lstm(self, prefix, width, size)
