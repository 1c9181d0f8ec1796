"""A trained model: preprocessing and networks, ready for new data."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdae.config import Recipe
from lapdae.data.examples import Example, as_stored, each_example
from lapdae.data.opening import Data, open_data
from lapdae.data.reader import Reader
from lapdae.data.source import Skipped, Source
from lapdae.data.tiles import tiled
from lapdae.errors import LapdaeError
from lapdae.model.answers import Detections, Masks, Predictions, boxes_of, several_labels
from lapdae.model.dense import detected, segmented
from lapdae.model.file import Description, read_model, write_model
from lapdae.networks.assembly import Networks
from lapdae.networks.heads import Affine, embedding
from lapdae.networks.layers import placed
from lapdae.networks.tuned import tuned_network
from lapdae.outputs import PathLike, check_output
from lapdae.training.hardware import detect
from lapdae.training.randomness import seeded
from lapdae.training.team import team


class Embeddings(NamedTuple):
    embeddings: NDArray[np.float32]  # a row for each name
    names: list[str]
    skipped: list[Skipped]


class Model:
    """Made by `pretrain`, `probe`, `finetune` or `load`. `summary` is that call's report, and is not saved."""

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
        return Reader(
            tiled(source, (preprocessing.tile or 0) if tile is None else tile),
            preprocessing,
            keep_for=self.hardware.device if cache else None,
        )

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
        for _, weights in sorted(self.networks.state_dict().items()):
            digest.update(weights.cpu().flatten().contiguous().numpy().data)
        return digest.hexdigest()

    def predict(self, data: Data, *, threshold: float | None = None, axes: str | None = None) -> Any:
        """Labels, masks or boxes for each usable item, as the model was taught.

        A box, or one label among several, is given if its confidence reaches `threshold`, or else the model's own.
        """
        reader, tuning = self.answering(data, axes), self.description.tuning
        if tuning is None or not tuning.is_dense:
            return self.predictions_of(reader, threshold)
        source = reader.source
        answers = {source.names[example.row]: found for example, found in self.each_answer(source, threshold)}
        if tuning.task == "segment":
            return Masks(
                list(answers), [as_stored(mask, tuning.mask_values) for mask in answers.values()], source.skipped
            )
        return Detections(list(answers), [box for boxes in answers.values() for box in boxes], source.skipped)

    def answering(self, data: Data, axes: str | None, out: PathLike | None = None) -> Reader:
        if not self.classes:
            raise LapdaeError("This model has no classes: teach it some with `lapdae probe` or `lapdae finetune`.")
        tuning = self.description.tuning
        return self.reader(data, axes, tile=0 if tuning and tuning.task != "classify" else None, out=out)

    def predictions_of(self, reader: Reader, threshold: float | None = None) -> Predictions:
        tuning, mirror, source = self.description.tuning, self.description.mirror, reader.source
        if tuning is not None and tuning.task == "multilabel":
            rows, chances = self.for_each(
                reader, lambda x: self.networks.logits(x, mirror, tuning.crops)[0].sigmoid(), "Predicting"
            )
            least = tuning.threshold if threshold is None else threshold
            return several_labels([source.names[row] for row in rows], chances, self.classes, least, source.skipped)

        def best(x: Tensor) -> Tensor:
            confidence, index = self.networks.logits(x, mirror)[0].softmax(1).max(1)
            return torch.stack([index, confidence], 1)

        rows, found = self.for_each(reader, best, "Predicting")
        names, labels = [source.names[row] for row in rows], [self.classes[int(at)] for at in found[:, 0]]
        return Predictions(names, labels, found[:, 1], source.skipped)

    def each_answer(self, source: Source, threshold: float | None) -> Iterator[tuple[Example, Any]]:
        """Each item with its mask of class numbers, or its list of boxes."""
        tuning, network = self.description.tuning, self.networks.tuned
        assert tuning is not None and network is not None
        least = tuning.threshold if threshold is None else threshold

        def answer(example: Example) -> tuple[Example, Any]:
            if tuning.task == "segment":
                return example, segmented(network, tuning, example)
            return example, boxes_of(source.names[example.row], detected(network, tuning, example), self.classes, least)

        yield from each_example(
            source, range(len(source)), self.description.preprocessing, tuning.side, "Predicting", answer
        )
        if not source.count:
            raise source.nothing_usable()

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
        for read, (part,) in team().each_batch(reader, task, lambda _, x: [compute(x)], reader.groups(rows)):
            if not done:
                results = np.empty((len(reader.source if rows is None else rows), *part.shape[1:]), np.float32)
            results[len(done) : len(done) + len(part)] = part.cpu().numpy()
            done += read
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
    tuning, channels = description.tuning, description.preprocessing.channels
    if tuning is not None:
        networks.tuned = tuned_network(networks.encoder, tuning, channels, len(description.classes))
    if description.classes and (tuning is None or tuning.with_probe):
        networks.head = Affine(networks.encoder.dimensions * (1 + description.mirror), len(description.classes))
    return networks
