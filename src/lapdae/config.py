"""Recipes: typed settings, read from short TOML files."""

import difflib
import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from lapdae.errors import LapdaeError
from lapdae.outputs import PathLike

DEFAULT_RECIPE = "stack"

Kind = Literal["image", "sound", "series", "volume", "video"]
Task = Literal["classify", "multilabel", "segment", "detect"]
Head = Literal["deep", "linear", "masci", "fc6-8"]
Count = Annotated[int, Field(ge=1)]
Steps = Annotated[int, Field(ge=0)]
Width = Annotated[int, Field(ge=1, le=16384)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, **changes: Any) -> Self:
        return self.model_validate({**self.model_dump(), **changes})


class Noise(Settings):
    """One corruption, applied at a random one of the first `levels` pyramid levels. One level means no pyramid."""

    kind: Literal["gaussian", "spike", "masking"] = "gaussian"
    strength: NonNegative = 25 / 255  # a standard deviation on the 0 to 1 scale, or the fraction of values hit
    levels: Count = 8

    @model_validator(mode="after")
    def _is_fraction(self) -> Self:
        if self.kind != "gaussian" and self.strength > 1:
            raise ValueError(f"the strength of {self.kind} noise is a fraction, at most 1")
        return self


class Compact(Settings):
    """The last, linear stage, which gives `embed` its short rows."""

    dimensions: Annotated[int, Field(ge=1, le=512)] = 512
    items: Count = 4000
    noise: tuple[Noise, ...] = (Noise(),)
    crop: Annotated[float, Field(gt=0, le=1)] = 0.6  # the least share of each axis that a view keeps


class SparseStage(Settings):
    """One stage of the stack."""

    channels: Width = 96  # principal components of the input's channels that are kept
    patch: Annotated[int, Field(ge=1, le=15)] = 3
    components: Width = 160  # of the patches
    whitening_floor: Positive = 0.3
    contrast_floor: Positive = 0.3  # patches fainter than this share of the mean norm are not blown up to unit length
    filters: Width = 2048
    winners: Count = 3
    threshold: NonNegative = 0.3  # in standard deviations of the responses
    pool_width: Positive = 0.55  # in cells
    steps: Steps = 200


class Shared(Settings):
    size: Annotated[int, Field(ge=4, le=1024)] = 128  # items are shrunk to about size x size positions
    square: bool = False  # pictures become exactly size x size
    noise: Annotated[tuple[Noise, ...], Field(min_length=1)] = (Noise(),)
    batch: Count = 128
    learning_rate: Positive = 1e-3
    grid: Annotated[int, Field(ge=1, le=16)] = 2  # features keep this many cells along each axis
    compact: Compact = Compact()

    @property
    def restores(self) -> bool:
        """Whether the network is for restoring data at its own resolution, rather than for describing it."""
        return False


class StackRecipe(Shared):
    method: Literal["stack"] = "stack"
    stages: Annotated[tuple[SparseStage, ...], Field(min_length=1)]
    items: Count = 2000  # that each stage takes patches from
    patches: Count = 80_000


class AutoencoderRecipe(Shared):
    method: Literal["autoencoder"] = "autoencoder"
    network: Literal["basic", "pooled", "unpooled", "tied", "alexnet", "skips"] = "basic"
    backbone: str | None = None  # a timm model, in place of `network` and `widths`
    published: bool = False  # start from the backbone's published weights
    widths: Annotated[tuple[Width, ...], Field(min_length=1)] = (32, 64, 128, 256)
    greedy: bool = False
    crop: Count = 32  # training sees windows of about crop x crop positions
    epochs: Count = 50
    steps: tuple[Steps, ...] = (2000,)  # at most; one number, or one for each greedy layer
    decay: bool = True
    tenfold_cut_every: Count | None = None  # epochs
    flips: bool = False
    dense_decoder: Annotated[int, Field(ge=0, le=4096)] = 0  # units of a dense layer with dropout, in the top decoder
    reconstruction: NonNegative = 1  # the weights of the two losses
    transformation: NonNegative = 0
    noise_spread: Annotated[float, Field(ge=0, le=1)] = 0  # each item's corruption is scaled by 1 plus or minus this

    @property
    def restores(self) -> bool:
        return self.network == "skips" and self.backbone is None

    @model_validator(mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return {**given, "steps": [given["steps"]]} if isinstance(given.get("steps"), int) else given

    @model_validator(mode="after")
    def _steps_fit(self) -> Self:
        if len(self.steps) not in (1, len(self.widths) if self.greedy else 1):
            raise ValueError("steps must be one number, or one for each greedy layer")
        network = self.backbone or self.network
        faults = {
            'greedy training needs a decoder for each layer: set network = "pooled"': self.greedy
            and network not in ("pooled", "unpooled", "tied"),
            'a dense decoder needs network = "pooled" or "unpooled"': self.dense_decoder
            and network not in ("pooled", "unpooled"),
            "this network needs at least two widths": network in ("basic", "skips") and len(self.widths) < 2,
            "AlexNet needs five widths": network == "alexnet" and len(self.widths) != 5,
            "published weights need a backbone": self.published and not self.backbone,
            "transformation goes with neither greedy training, skips nor tied weights": self.transformation
            and (self.greedy or network in ("skips", "tied")),
            "reconstruction can be 0 only beside transformation": not (self.reconstruction or self.transformation),
        }
        if fault := next(filter(faults.get, faults), None):
            raise ValueError(fault)
        return self


Recipe = StackRecipe | AutoencoderRecipe


class Tuning(Settings):
    """How a model was fine-tuned. All of it is chosen from the data and the options of `finetune`."""

    task: Task
    frozen: bool  # whether the copy of the encoder was left as it was
    head: Head = "deep"
    from_scratch: bool = False
    with_probe: bool = False  # whether a linear probe votes too
    window: tuple[Count, ...] = ()  # the size that training saw
    widths: tuple[Width, ...] = ()  # of the new layers
    steps: Steps = 0
    side: Count | None = None  # items with masks or boxes are shrunk to about side x side positions
    finest: Count = 2  # the stride of the finest map that masks or boxes come from
    mask_values: tuple[int, ...] = ()  # one for each class
    threshold: float = 0.5  # the least confidence of a box, or of one label among several, that is reported

    @property
    def crops(self) -> int:
        """How many an item is judged by. Ten is VOC's custom."""
        return 10 if self.task == "multilabel" else 1

    @property
    def is_dense(self) -> bool:
        return self.task in ("segment", "detect")


_METHODS: dict[str, type[Recipe]] = {"stack": StackRecipe, "autoencoder": AutoencoderRecipe}
_TABLES: dict[str, type[Settings]] = {"noise": Noise, "compact": Compact, "stages": SparseStage}
_SHIPPED = resources.files("lapdae") / "recipes"


def recipe_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _SHIPPED.iterdir() if file.name.endswith(".toml"))


def load_recipe(recipe: PathLike | Recipe = DEFAULT_RECIPE, kind: Kind = "image") -> Recipe:
    """A shipped recipe by name, or a TOML file of changes to the one named by its `base` (by default, the stack).

    The recipe's table for `kind`, if it has one, is laid over its other settings.
    """
    if isinstance(recipe, Shared):
        return recipe
    name = str(recipe)
    table = _resolved(_shipped(name) if name in recipe_names() else _from_file(Path(name).expanduser()), kind)
    if str(table["method"]) not in _METHODS:
        raise LapdaeError(f"Unknown method '{table['method']}' in {name}.{suggestion(table['method'], list(_METHODS))}")
    method = _METHODS[table["method"]]
    try:
        return method.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        *within, key = [part for part in problem["loc"] if isinstance(part, str)] or ["the settings"]
        if problem["type"] == "extra_forbidden":
            known = list((_TABLES[within[-1]] if within else method).model_fields)
            raise LapdaeError(
                f"Unknown key '{key}' in {name}.{suggestion(key, [*known, 'base', *get_args(Kind)])}"
            ) from error
        cause = problem["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
        raise LapdaeError(f"Bad value for {'.'.join([*within, key])} in {name}: {cause}.") from error


def _shipped(name: str) -> dict[str, Any]:
    return tomllib.loads((_SHIPPED / f"{name}.toml").read_text(encoding="utf-8"))


def _from_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise LapdaeError(f"{path} is neither a recipe's name nor a file.{suggestion(path.name, recipe_names())}")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise LapdaeError(f"{path} is not a UTF-8 TOML file: {error}.") from error
    base = table.setdefault("base", DEFAULT_RECIPE)
    if base not in recipe_names():
        raise LapdaeError(f"Unknown base '{base}' in {path}.{suggestion(base, recipe_names())}")
    return table


def _resolved(recipe: dict[str, Any], kind: Kind) -> dict[str, Any]:
    """Tables are merged key by key; numbers and lists are replaced."""
    table = _resolved(_shipped(recipe.pop("base")), kind) if "base" in recipe else {}
    by_kind = {name: recipe.pop(name) for name in get_args(Kind) if isinstance(recipe.get(name), dict)}
    for key, value in [*recipe.items(), *by_kind.get(kind, {}).items()]:
        table[key] = table[key] | value if isinstance(value, dict) and isinstance(table.get(key), dict) else value
    return table


def suggestion(word: object, known: list[str]) -> str:
    close = difflib.get_close_matches(str(word).lower(), known, n=1)
    return f" Did you mean '{close[0]}'?" if close else f" Choose from: {', '.join(known)}."
