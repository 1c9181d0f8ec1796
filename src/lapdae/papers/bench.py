"""The runs that a reproduction is made of. Each is kept once it has ended, and shared by all the targets."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from torch import Tensor

from lapdae.config import Task, load_recipe
from lapdae.data.examples import task_of
from lapdae.data.opening import open_data
from lapdae.data.source import stamp_of
from lapdae.errors import LapdaeError
from lapdae.evaluation.probing import described, joined
from lapdae.evaluation.splits import classes_of, labelled
from lapdae.jobs.finetune import finetune
from lapdae.jobs.pretrain import pretrain
from lapdae.model.model import Model, load
from lapdae.outputs import replacing
from lapdae.papers.scales import Scale
from lapdae.progress import tell
from lapdae.training.randomness import generator_for, shuffled

_REVISION = 2  # raise it when training or scoring changes, so that earlier parts are not taken for today's
_NO_EMBEDDING = {"dimensions": 8, "items": 32}  # the papers use the layers themselves


@dataclass
class Bench:
    """A part's name holds a stamp of all its settings, so that another scale or recipe never finds it."""

    out: Path
    scale: Scale
    seeds: range

    def check(self, data: str) -> None:
        """What is wrong with a set should be found now, and not after days."""
        for part in self.scale.data[data]:
            source, wanted = open_data(part, labelled=True), self.scale.classes.get(data)
            task_of(source, data if data in get_args(Task) else "classify")
            if wanted and (found := len(set(source.labels) - {None})) != wanted:
                raise LapdaeError(
                    f"{part} has {found} classes and not {wanted}: give each class a folder directly in it."
                )

    def file_of(self, recipe: str, data: str, seed: int, **changes: Any) -> Path:
        """A model that was pretrained on the training part of `data`, with its log beside it."""
        settings = load_recipe(recipe).changed(
            **{**self.scale.recipes.get(recipe, {}), "compact": _NO_EMBEDDING, **changes}
        )
        path = self.part(f"{recipe}-{data}-{seed}", ".safetensors", settings.model_dump(), self.scale.data[data])
        if not path.exists():
            tell(f"Pretraining {path.stem}")
            pretrain(self.scale.data[data][0], out=path, recipe=settings, seed=seed, resume=True)
        return path

    def model(self, recipe: str, data: str, seed: int, **changes: Any) -> Model:
        return load(self.file_of(recipe, data, seed, **changes))

    def tuned(
        self, model: Path, data: str, seed: int, use: Callable[[Model], None] | None = None, **options: Any
    ) -> Any:
        """The summary of `finetune` on `data`. The model itself is large, and is kept only as far as `use` keeps it."""
        train, test = self.scale.data[data]
        path = self.part(f"tuned-{data}-{seed}", ".safetensors", model.name, train, test, options)

        def summary() -> dict[str, Any]:
            tell(f"Fine-tuning {model.stem} on {train}")
            result = finetune(model, train, test=test, out=path, seed=seed, resume=True, force=True, **options)
            if use:
                use(result)
            return result.summary

        found = self.kept(path.stem, summary)
        path.unlink(missing_ok=True)
        return found

    def kept(self, name: str, work: Callable[[], Any], *settings: object) -> Any:
        if not (path := self.part(name, ".json", *settings)).exists():
            result = work()
            with replacing(path) as scratch:
                scratch.write_text(json.dumps(result))
        return json.loads(path.read_bytes())

    def part(self, name: str, ending: str, *settings: object) -> Path:
        return self.out / "parts" / f"{name}-{stamp_of(_REVISION, *settings) % 16**8:08x}{ending}"

    def test_items(self, model: Model, data: str) -> tuple[Tensor, Tensor]:
        """The same random test items each time, as `model` sees them, and their class numbers."""
        items = labelled(model.reader(self.scale.data[data][1], labelled=True))
        some = items._replace(rows=shuffled(items.rows, generator_for(0, "shown"))[: self.scale.most_items])
        _, (x,), classes = joined(described(some, classes_of(items), lambda x: [x], model.hardware.device, "Reading"))
        return x, classes.cpu()


def logged(model: Path, loss: str) -> tuple[list[float], list[float]]:
    """The steps of a model's training, and that loss at each."""
    lines = [json.loads(line) for line in Path(f"{model}.jsonl").read_bytes().splitlines()]
    return [line["step"] for line in lines], [line[loss] for line in lines]
