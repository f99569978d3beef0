"""Whether a model's parts go together, by what each declares that it gives and needs."""

from collections.abc import Collection

from boid_jax.config.spec import ModelSpec
from boid_jax.errors import UserError
from boid_jax.models import parts
from boid_jax.models.encoders.words import WordEncoder
from boid_jax.models.records import Encoded


def check(spec: ModelSpec) -> None:
    """Refuse a model that cannot be built, without building it."""
    spec.check()
    given = {"sentences", "keys", "mask"}
    for role in parts.TABLES:
        require(spec, role, given)
        gives = getattr(parts.chosen(spec, role), "gives", None)
        given.update((*Encoded._fields, "pointer") if gives is None else gives)
    require_pointer(spec, "pointer" in given)
    if spec.relatedness and not issubclass(parts.chosen(spec, "sentence_encoder"), WordEncoder):
        raise UserError("model.relatedness needs an encoder over word vectors, such as lstm")
    if spec.topics and spec.sentence_encoder == "vectors":
        raise UserError("model.topics needs words, and the vectors encoder has none")
    if spec.dtype == "int8" and not parts.uses_pair_features(spec):
        raise UserError(
            "model.dtype=int8 cannot train a backbone: it needs the frozen_pairs encoder"
        )


def require(spec: ModelSpec, role: str, given: Collection[str]) -> None:
    """Refuse a part that needs a field of `Encoded` which is not `given`, or another spec."""
    settings = {
        "pretrained": (spec.pretrained, "model.pretrained"),
        "topics": (spec.topics, "model.topics above 0"),
        "heads": (
            spec.hidden_size % spec.heads == 0,
            f"model.heads ({spec.heads}) to divide model.hidden_size ({spec.hidden_size})",
        ),
        "no_stop": (not spec.stop, "a model with no stop action, so it cannot train with noise"),
    }
    part = f"the {getattr(spec, role)} {role.replace('_', ' ')}"
    for need in getattr(parts.chosen(spec, role), "needs", ()):
        if need in settings:
            met, wanted = settings[need]
        elif need in Encoded._fields:
            met, wanted = need in given, f"an encoder that gives {need}{_such_as(need)}"
        else:
            known = ", ".join(sorted({*settings, *Encoded._fields}))
            raise UserError(f"{part} needs {need!r}, which is none of {known}")
        if not met:
            raise UserError(f"{part} needs {wanted}")


def require_pointer(spec: ModelSpec, has_pointer: bool) -> None:
    if spec.partner != "none" and not has_pointer:
        raise UserError(f"BOID needs a pointer, and the {spec.decoder} decoder has none")


def _such_as(field: str) -> str:
    names = [
        name
        for table in parts.TABLES.values()
        for name, part in table.items()
        if field in (getattr(part, "gives", None) or ())
    ]
    return f", such as {' or '.join(names[:2])}" if names else ""
