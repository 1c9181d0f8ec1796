"""Every command on each kind of data, small and large, through the command line and through Python."""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import lapdae
from benchmarks import made
from benchmarks.headline import command
from benchmarks.turns import timed

STEPS = 20  # of fine-tuning and of the denoiser, whose whole runs are timed on real data
MODEL = "model.safetensors"

# The least that any program on torch must do: import it, and decode each file once.
_BASELINE = "import pathlib, sys, torch, {}\nfor file in map(str, pathlib.Path(sys.argv[1]).rglob('*.*')): {}"
_DECODING = {
    "images": ("PIL.Image", "PIL.Image.open(file).load()"),
    "sound": ("soundfile", "soundfile.read(file)"),
    "series": ("numpy", "numpy.loadtxt(file)"),
    "volumes": ("tifffile", "tifffile.imread(file)"),
    "video": ("av", "[frame.to_ndarray(format='rgb24') for frame in av.open(file).decode(video=0)]"),
}


def jobs(kind, data, query, annotated):
    """Each title, whose first word is the command, with its arguments and its options."""
    yield "inspect", [data], {"out": "sheet.png"}
    yield "pretrain", [data], {"out": MODEL}
    yield "embed", [MODEL, data], {"out": "rows.npz"}
    yield "search", [MODEL, data], {"query": query, "sheet": "found.png"}
    yield "search again", [MODEL, data], {"query": query, "sheet": "again.png"}
    yield "report", [MODEL, data], {"out": "report.html"}
    yield "probe", [MODEL, data], {"out": "classifier.safetensors"}
    yield "predict", ["classifier.safetensors", data], {"out": "labels.csv"}
    yield "finetune", [MODEL, data], {"out": "tuned.safetensors", "steps": STEPS}
    yield "compare", [MODEL, data], {"seeds": 2, "minutes": 0.05, "out": "compare.png"}
    yield "export", ["classifier.safetensors"], {"out": "classifier.onnx"}
    if kind not in ("sound", "video"):
        yield "pretrain a denoiser", [data], {"out": "denoiser.safetensors", "recipe": "../denoiser.toml"}
        yield "denoise", ["denoiser.safetensors", data], {"out": "restored"}
    for task in ("segment", "detect") if kind == "images" else ():
        options = {"out": f"{task}.safetensors", "task": task, "steps": STEPS}
        yield f"finetune to {task}", [MODEL, annotated], options
        yield f"predict to {task}", [options["out"], annotated], {"out": task}


def doors(kind):
    for job in Path(lapdae.__file__).with_name("jobs").glob("[a-z]*.py"):
        import_module(f"lapdae.jobs.{job.stem}")  # a program pays for this once
    return [row for count in made.KINDS[kind] for row in _both_doors(kind, count)]


def _both_doors(kind, count):
    with tempfile.TemporaryDirectory() as folder:
        data, query = (made.labelled(kind, Path(folder, name), n) for name, n in {"data": count, "query": 2}.items())
        annotated = made.annotated(Path(folder, "annotated"), max(20, count // 10))
        Path(folder, "denoiser.toml").write_text(f'base = "denoiser"\nsteps = {STEPS}')
        script = [sys.executable, "-c", _BASELINE.format(*_DECODING[kind]), Path(folder, "data")]
        baseline = timed(subprocess.run, script, check=True)[1]
        for title, arguments, options in jobs(kind, data, query, annotated):
            name, flags = title.split()[0], [part for key, value in options.items() for part in (f"--{key}", value)]
            with _working_in(folder, "command"):
                ran = command(name, *arguments, *flags)
            with _working_in(folder, "python"):
                called = timed(getattr(lapdae, name), *arguments, **options)[1]
            times = {"command": ran["seconds"], "python": called, "baseline": baseline}
            yield {"door": title, "kind": kind, "items": count, **times, "gigabytes": ran["gigabytes"]}


def _working_in(folder, door):
    """Each door has its own outputs and cache."""
    (place := Path(folder, door)).mkdir(exist_ok=True)
    os.environ["LAPDAE_CACHE"] = str(place)
    return chdir(place)
