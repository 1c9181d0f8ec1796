"""Learn features from your own unlabelled data in minutes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lapdae.errors import LapdaeError

if TYPE_CHECKING:
    from lapdae.config import load_recipe
    from lapdae.jobs.compare import compare
    from lapdae.jobs.demo import demo
    from lapdae.jobs.denoise import denoise
    from lapdae.jobs.embed import embed
    from lapdae.jobs.export import export
    from lapdae.jobs.finetune import finetune
    from lapdae.jobs.inspect import inspect
    from lapdae.jobs.predict import predict
    from lapdae.jobs.pretrain import pretrain
    from lapdae.jobs.probe import probe
    from lapdae.jobs.report import report
    from lapdae.jobs.search import search
    from lapdae.model.index import Index
    from lapdae.model.model import Model, load
    from lapdae.papers.reproduce import reproduce
    from lapdae.training.team import teamwork

__version__ = "0.1.0"
__all__ = [
    "Index",
    "LapdaeError",
    "Model",
    "compare",
    "demo",
    "denoise",
    "embed",
    "export",
    "finetune",
    "inspect",
    "load",
    "load_recipe",
    "predict",
    "pretrain",
    "probe",
    "report",
    "reproduce",
    "search",
    "teamwork",
]

_HOMES = {
    "Index": "model.index",
    "Model": "model.model",
    "load": "model.model",
    "load_recipe": "config",
    "reproduce": "papers.reproduce",
    "teamwork": "training.team",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `lapdae --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'lapdae' has no attribute '{name}'")
    return getattr(import_module(f"lapdae.{_HOMES.get(name, f'jobs.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
