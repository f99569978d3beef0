"""What each of a model's weights is for, read from the tree of its modules."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from boid_jax.config.spec import ModelSpec
from boid_jax.models.backbones.bert import Bert
from boid_jax.models.model import Model, Params, initialise


class Inventory(NamedTuple):
    """A model's weights, by path.

    Attributes:
        shapes: The shape and type of every weight.
        pretrained: For each weight of a backbone, its path within that backbone.
        fixed: The weights of the parts that declare themselves `fixed`.
    """

    shapes: dict[str, jax.ShapeDtypeStruct]
    pretrained: dict[str, str]
    fixed: frozenset[str]


@functools.lru_cache(8)
def inventory(spec: ModelSpec) -> Inventory:
    """Return the shape of each of a model's weights, and which are pretrained or fixed.

    This traces the initialisation, and notes the path of each `Bert` and each `fixed` module that
    is called. No weight is computed.
    """
    backbones: set[tuple[str, ...]] = set()
    fixed: set[tuple[str, ...]] = set()

    def note_module(method: Callable, arguments: tuple, options: dict, context: Any) -> Any:
        module = context.module
        # Only a module that is bound to weights has a scope, and so a path.
        if module.scope and isinstance(module, Bert):
            backbones.add(module.path)
        if module.scope and getattr(module, "fixed", False):
            fixed.add(module.path)
        return method(*arguments, **options)

    with nn.intercept_methods(note_module):
        shapes = jax.eval_shape(functools.partial(initialise, spec), jax.random.key(0))

    pretrained = _weights_inside(backbones, shapes)
    return Inventory(shapes, pretrained, fixed=frozenset(_weights_inside(fixed, shapes)))


def _weights_inside(modules: set[tuple[str, ...]], paths: Iterable[str]) -> dict[str, str]:
    """Return `{full path: path within its module}` for the weights inside any of these modules.

    A module is given by its path as a tuple of names, and a weight by a path such as "a/b/kernel".
    """
    found = {}
    for path in paths:
        names = tuple(path.split("/"))
        for module in modules:
            if names[: len(module)] == module:
                found[path] = "/".join(names[len(module) :])
    return found


def backbone_prefixes(params: Params) -> list[str]:
    """Return the path of each `Bert` in a model, with a closing slash, whatever its name.

    Unlike `inventory`, this does not trace the model: it looks for BERT's embedding tables.
    """
    prefixes = [path.removesuffix("segments") for path in params if path.endswith("/segments")]
    return [x for x in prefixes if f"{x}words" in params and f"{x}positions" in params]


def for_search(params: Params) -> Params:
    """Return the weights that a search over an encoded paragraph needs: all but the encoders'."""
    return {path: x for path, x in params.items() if path.split("/")[0] not in Model.encoders}
