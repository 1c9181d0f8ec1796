"""`lapdae finetune` and `lapdae compare` with their defaults, each a fresh process, timed from outside."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.headline import command
from benchmarks.publish import DOCS
from benchmarks.sets import splits

KEPT = ("task", "count", "test_count", "accuracy", "probe_accuracy", "miou", "map", "map_11_point", "steps", "weights")


@contextmanager
def pretrained(name):
    """A function that fine-tunes the set's default model with some options, and that model's file."""
    train, test = splits(name)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        seconds = command("pretrain", train, "--out", model)["seconds"]

        def finetune(*options):
            scratch = "--from-scratch" in options
            out = Path(folder, "tuned.safetensors")
            result = command("finetune", model, train, "--test", test, "--out", out, "--force", *options)
            times = {"pretrain_seconds": 0 if scratch else seconds, "seconds": result["seconds"]}
            return {"tuned": name, "scratch": scratch, **{key: result.get(key) for key in KEPT}, **times}

        yield finetune, model


def tuned(name, few=None):
    with pretrained(name) as (finetune, _):
        return [finetune(), *([finetune("--labels", few), finetune("--labels", few, "--from-scratch")] if few else [])]


def voc():
    """Too few images to learn from: this shows only that the three tasks run."""
    with pretrained("voc") as (finetune, _):
        return [finetune("--task", task, "--steps", 40) for task in ("multilabel", "segment", "detect")]


def compared():
    with pretrained("cifar10") as (_, model):
        train, test = splits("cifar10")
        options = "--timm", "resnet18.a1_in1k", "--minutes", 3, "--out", DOCS / "compare.png", "--force"
        result = command("compare", model, train, "--test", test, *options)
    return [{key: result[key] for key in ("results", "verdict", "scratch_seconds", "equal_seconds", "seconds")}]
