"""Shrink a saved model to a quarter of its size: `python -m boid_jax.bundle MODEL FOLDER`."""

import dataclasses

from boid_jax import files
from boid_jax.errors import Parser, UserError, command_line
from boid_jax.store.saved import load_model, save_model


def main() -> None:
    """Copy the model that the command line names into a new folder, with 8-bit matrices."""
    parser = Parser("python -m boid_jax.bundle", description="Copy a model with 8-bit weights.")
    parser.add_argument("model", help="a saved model, or its workdir")
    parser.add_argument("folder", help="where to write the copy")
    flags = parser.parse_args()
    with command_line():
        target = files.resolve(flags.folder)
        files.check_folder(target, "model")
        if (target / "model.json").exists():
            raise UserError(f"{target} holds a model already; remove its model.json to replace it")
        model = load_model(flags.model)
        spec = model.spec
        # `Orderer.load` switches to bfloat16 by itself on a machine where that is faster.
        if spec.dtype == "bfloat16":
            spec = dataclasses.replace(spec, dtype="float32")
        save_model(target, dataclasses.replace(model, spec=spec), quantise=True)


if __name__ == "__main__":
    main()
