"""A trained model: preprocessing and networks, ready for new data."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdae.config import Recipe
from lapdae.data.opening import Data, open_data
from lapdae.data.reader import Reader
from lapdae.data.source import Skipped
from lapdae.data.tiles import tiled
from lapdae.errors import LapdaeError
from lapdae.model.file import Description, read_model, write_model
from lapdae.networks.assembly import Networks
from lapdae.networks.heads import Affine, embedding, unordered
from lapdae.networks.layers import placed
from lapdae.outputs import PathLike, check_output
from lapdae.training.hardware import detect
from lapdae.training.randomness import seeded


class Embeddings(NamedTuple):
    embeddings: NDArray[np.float32]  # a row for each name
    names: list[str]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Predictions:
    names: list[str]
    labels: list[str]
    confidence: NDArray[np.float32]
    skipped: list[Skipped]


class Model:
    """Made by `pretrain`, `probe` or `load`. `summary` is the report of the call that made it, and is not saved."""

    def __init__(self, description: Description, networks: Networks) -> None:
        self.description = description
        self.hardware = detect()
        self.networks = placed(networks, self.hardware.device).eval()
        self.summary: dict[str, Any] = {}

    @classmethod
    def untrained(cls, description: Description) -> "Model":
        with seeded(description.seed, "weights"):
            return cls(description, _networks_for(description))

    @property
    def recipe(self) -> Recipe:
        return self.description.recipe

    @property
    def classes(self) -> tuple[str, ...]:
        return self.description.classes

    def reader(
        self,
        data: Data,
        axes: str | None = None,
        *,
        tile: int | None = None,
        labelled: bool | Literal["if usable"] = False,
        cache: bool = False,
        out: PathLike | None = None,
    ) -> Reader:
        """`data` as this model sees it. Unless `tile` says otherwise, it is cut as the training data was."""
        preprocessing = self.description.preprocessing
        source = open_data(data, axes, preprocessing.expected, labelled=labelled, out=out)
        return Reader(tiled(source, (preprocessing.tile or 0) if tile is None else tile), preprocessing, cache=cache)

    def embed(
        self, data: Data, *, layer: str | None = None, tile: int | None = None, axes: str | None = None
    ) -> NDArray[np.float32]:
        """A row for each usable item, in order. `lapdae.embed` also gives the names."""
        result = self.embeddings_of(self.reader(data, axes, tile=tile), layer)
        warn_of(result.skipped)
        return result.embeddings

    def embeddings_of(self, reader: Reader, layer: str | None = None) -> Embeddings:
        def embed(x: Tensor) -> Tensor:
            if layer is not None:
                return self.networks.views(x, False, layer)[0]
            return embedding(self.networks.projection, self.networks.views(x, self.description.mirror))

        rows, embeddings = self.for_each(reader, embed, "Embedding")
        return Embeddings(embeddings, [reader.source.names[row] for row in rows], reader.source.skipped)

    def placed(self, x: Tensor) -> Tensor:
        return x.to(self.hardware.device)

    def dimensions(self, layer: str | None = None) -> int:
        """The length of a row of `embed`."""
        return self.recipe.compact.dimensions if layer is None else self.networks.encoder.dimensions_of(layer)

    def digest(self) -> str:
        """The same for two models only if they give the same answers."""
        digest = hashlib.sha256(self.description.model_dump_json().encode())
        for weights in self.networks.state_dict().values():
            digest.update(weights.cpu().flatten().contiguous().numpy().data)
        return digest.hexdigest()

    def predict(self, data: Data, *, axes: str | None = None) -> Predictions:
        """The likeliest class of each usable item."""
        return self.predictions_of(self.reader(data, axes))

    def predictions_of(self, reader: Reader) -> Predictions:
        head = self.networks.head
        if head is None:
            raise LapdaeError("This model has no classes: make a classifier with `lapdae probe MODEL TRAIN --out ...`.")

        def best(x: Tensor) -> Tensor:
            confidence, index = head(unordered(self.networks.views(x, self.description.mirror))).softmax(1).max(1)
            return torch.stack([index, confidence], 1)

        rows, found = self.for_each(reader, best, "Predicting")
        names, labels = [reader.source.names[row] for row in rows], [self.classes[int(at)] for at in found[:, 0]]
        return Predictions(names, labels, found[:, 1], reader.source.skipped)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        write_model(check_output(path, force=force), self.description, self.networks.state_dict())

    @torch.no_grad()
    def for_each(
        self, reader: Reader, compute: Callable[[Tensor], Tensor], task: str, rows: Sequence[int] | None = None
    ) -> tuple[list[int], NDArray[np.float32]]:
        """Which of `rows` (by default, all) could be read, and what `compute` gives for each.

        In float32 on all hardware, so that a row depends on neither the machine nor its batch.
        """
        results = np.empty((0, 0), np.float32)
        done: list[int] = []
        for batch in reader.batches(task, rows):
            part = compute(batch.x).cpu().numpy()
            if not done:
                results = np.empty((len(reader.source if rows is None else rows), part.shape[1]), np.float32)
            results[len(done) : len(done) + len(part)] = part
            done += batch.rows
        return done, results[: len(done)]


def warn_of(skipped: Sequence[Skipped]) -> None:
    """For results that are bare arrays, which cannot show what is missing."""
    if skipped:
        warnings.warn(f"{len(skipped)} skipped, such as {skipped[0].name}: {skipped[0].reason}", stacklevel=3)


def load(model: Model | PathLike) -> Model:
    """Open a model file. A `Model` is passed through."""
    if isinstance(model, Model):
        return model
    description, weights = read_model(Path(model).expanduser())
    with torch.random.fork_rng(devices=[]):
        networks = _networks_for(description)
    try:
        networks.load_state_dict(weights)
    except RuntimeError as error:
        raise LapdaeError(f"{model} is damaged: its weights do not fit its description. Use another copy.") from error
    return Model(description, networks)


def _networks_for(description: Description) -> Networks:
    networks = Networks(description.recipe, description.preprocessing.channels, description.preprocessing.size)
    if description.classes:
        networks.head = Affine(networks.encoder.dimensions * (1 + description.mirror), len(description.classes))
    return networks
