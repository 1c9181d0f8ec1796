"""The model file: one safetensors file whose metadata holds a JSON description. Nothing in it is code."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

import safetensors
import safetensors.torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor

from lapdae.config import Recipe, Tuning
from lapdae.data.preprocessing import Preprocessing
from lapdae.errors import LapdaeError
from lapdae.outputs import replacing

FORMAT_VERSION = 3


class Description(BaseModel):
    """Everything but the weights. Each setting is written out, so that later changes of a default do not matter."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    recipe: Annotated[Recipe, Field(discriminator="method")]
    preprocessing: Preprocessing
    seed: int
    classes: tuple[str, ...] = ()  # a classifier's, in the order of its outputs
    mirror: bool = False  # whether the labels showed that an item and its mirror image are of one class
    tuning: Tuning | None = None

    def bare(self, **changes: Any) -> Self:
        """Without what labels have taught."""
        return self.model_copy(update={"classes": (), "mirror": False, "tuning": None, **changes})


def write_model(path: Path, description: Description, weights: dict[str, Tensor]) -> None:
    # One entry, because safetensors writes several in any order, and equal models should be equal files.
    metadata = {"lapdae": json.dumps({"format_version": FORMAT_VERSION, **description.model_dump(mode="json")})}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def read_model(path: Path) -> tuple[Description, dict[str, Tensor]]:
    remedy = "give a file written by `lapdae pretrain`, `probe` or `finetune`."
    if not path.is_file():
        raise LapdaeError(f"The model {path} {'is not a file' if path.exists() else 'does not exist'}: {remedy}")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            fields = json.loads((file.metadata() or {})["lapdae"])
            version = int(fields.pop("format_version"))
            if version > FORMAT_VERSION:
                raise LapdaeError(f"{path} has format {version}, newer than this lapdae reads: upgrade lapdae.")
            # Copied, because the tensors map a file that may be replaced while the model is in use.
            return Description.model_validate(fields), {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValidationError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise LapdaeError(f"{path} is not a lapdae model, or is damaged: {remedy}") from error
