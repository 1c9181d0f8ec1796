"""The hot paths, each beside a peer or the machine's own matrix product. Every row is a ratio from one run."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

import lapdae
from benchmarks import plain
from benchmarks.sets import in_memory, splits
from benchmarks.turns import in_turns, matrix_product, timed
from lapdae.data.builtin import data_folder
from lapdae.data.opening import open_data
from lapdae.data.reader import Reader
from lapdae.evaluation.ridge import fit_ridge
from lapdae.jobs.pretrain import prepared
from lapdae.methods.autoencoder import fit_autoencoder
from lapdae.methods.run import Run
from lapdae.model.file import Description
from lapdae.ops import LaplacianNoise
from lapdae.training.hardware import detect
from lapdae.training.loop import Trainer

MACHINE = "the matrix product"


def training():
    rows, batch, steps = [], 128, 12
    recipe = lapdae.load_recipe("lapdae").changed(noise=[{}], batch=batch, steps=steps)
    for name, channels in {"colour": 3, "grey": 1}.items():
        images, network = _scenes(0, 2000)[0][:, :channels], plain.basic_network(channels)
        sides = {"ours": (_training, images, recipe, network), "plain": (plain.basic_training, images, batch, steps)}
        rates = in_turns(sides | {MACHINE: (matrix_product,)})
        each = _operations(lambda network=network, x=images[:1]: network(torch.tensor(x).float()).sum().backward())
        work = f"Training the basic network, {name}"
        rows += [_faster(work, "a plain script", rates, "plain"), _share(work, MACHINE, each, rates)]
    return rows


def alexnet():
    batch, steps = 32, 3
    recipe = lapdae.load_recipe("paper-alexnet").changed(transformation=0.1, batch=batch, steps=steps)
    with tempfile.TemporaryDirectory() as folder:
        _photographs(folder, 640)
        ours = _training, folder, recipe, torch.nn.ModuleList(plain.alexnet())
        rates = in_turns({"ours": ours, "plain": (plain.alexnet_training, folder, batch, steps)})
    return [_faster("Training AlexNet + Trans from JPEG files", "a plain script", rates, "plain")]


def without_bfloat16(instructions=None):
    """The timed processes inherit these settings."""
    limits = dict.fromkeys(["ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS"], instructions)
    with patch.dict(os.environ, limits if instructions else {}, LAPDAE_BFLOAT16="0"):
        return training() + alexnet()


def corruption():
    rows = []
    for side, times in {32: 40, 227: 1}.items():
        rates = in_turns({name: (_corrupting, name, side, times) for name in ("ours", "OpenCV", "kornia")})
        rows += [_faster(f"Laplacian corruption, {side} pixels", peer, rates, peer) for peer in ("OpenCV", "kornia")]
    return rows


def reading():
    rows = []
    for name, (count, across) in {"0.2": (640, 1), "12": (12, 8)}.items():
        with tempfile.TemporaryDirectory() as folder:
            _photographs(folder, count, across)
            for recipe in map(lapdae.load_recipe, ("stack", "paper-alexnet")):
                size = prepared(open_data(folder), recipe, None, 0)[1].size
                rates = in_turns({"ours": (_reading, folder, recipe), "peer": (plain.reading, folder, size)})
                work = f"Reading JPEG files of {name} megapixels at {size[1]} x {size[0]}"
                rows.append(_faster(work, "ImageFolder", rates, "peer"))
    return rows


def features():
    """Embedding with the default model, and the linear probe on its features."""
    (train, labels), (test, truth) = _scenes(0, 6000), _scenes(1, 3200)
    with tempfile.TemporaryDirectory() as folder:
        model = lapdae.pretrain(train[:2000], out=(file := Path(folder, "model.safetensors")))
        products = {f"{MACHINE} in float32": (matrix_product, True), f"{MACHINE} at its best": (matrix_product,)}
        rates = in_turns({"ours": (_embedding, file, test[:1024]), **products})
    each = _operations(lambda: model.embed(test[:1]))
    rows = [_share("Embedding with the default model", name, each, rates) for name in products]
    with torch.no_grad():
        train, test = (model.networks.encoder.features(_seen(model, x)) for x in (train, test))
    for count, rounds in {500: 3, len(train): 1}.items():
        results = {name: _quickest(rounds, fit, train[:count], labels[:count]) for name, fit in _probes().items()}
        scores = {name: np.mean(np.asarray(predict(test)) == truth.numpy()) for name, (predict, _) in results.items()}
        cells = {name: f"{seconds:.2f} s for {scores[name]:.1%}" for name, (_, seconds) in results.items()}
        rows += [
            _row(f"Linear probe, {count:,} labels", name, cells["ours"], cells[name], seconds / results["ours"][1])
            for name, (_, seconds) in results.items()
            if name != "ours"
        ]
    return rows


def help_page():
    def seconds(*arguments):
        runs = (timed(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True) for _ in range(9))
        return statistics.median(taken for _, taken in runs)

    ours, torch_alone = seconds("-m", "lapdae", "--help"), seconds("-c", "import torch")
    return [_row("`--help`", "importing torch", f"{ours:.2f} s", f"{torch_alone:.2f} s", torch_alone / ours)]


def _quickest(rounds, *work):
    return min((timed(*work) for _ in range(rounds)), key=lambda run: run[1])


def _row(work, beside, ours, theirs, ratio):
    return {"Work": work, "Beside": beside, "lapdae": ours, "The other": theirs, "Ratio": f"{ratio:.2f}"}


def _faster(work, beside, rates, key):
    cells = (f"{rate:,.{0 if rate >= 100 else 1}f} a second" for rate in (rates["ours"], rates[key]))
    return _row(work, beside, *cells, rates["ours"] / rates[key])


def _share(work, beside, operations, rates):
    ours, machine = operations * rates["ours"], rates[beside]
    return _row(work, beside, f"{ours / 1e9:.0f} GFLOP/s", f"{machine / 1e9:.0f} GFLOP/s", ours / machine)


def _operations(work):
    """In matrix products and convolutions alone."""
    with FlopCounterMode(display=False) as counter, patch("lapdae.ops.products.AVX512", False):  # it misses oneDNN's
        work()
    return counter.get_total_flops()


def _scenes(split, count):
    """The quarters of places20's pictures at 32 pixels, on which nothing was tuned."""
    x, y = in_memory(splits("places20")[split])
    small = torch.nn.functional.avg_pool2d(x.float(), 2).round().byte()
    quarters = [quarter for half in small.chunk(2, 2) for quarter in half.chunk(2, 3)]
    return torch.cat(quarters)[:count].numpy(), y.repeat(4)[:count]


def _photographs(folder, count, across=1):
    """VOC's photographs as they are or, to stand for a camera's, `across` x `across` of them side by side."""
    files = sorted((data_folder() / "voc").rglob("*.jpg"))
    Path(folder, "all").mkdir()
    for number in range(count):
        path = Path(folder, "all", f"{number}.jpg")
        if across == 1:
            shutil.copy(files[number % len(files)], path)
            continue
        whole = Image.new("RGB", (500 * across, 375 * across))
        for at in range(across**2):
            part = Image.open(files[(number + at) % len(files)]).resize((500, 375))
            whole.paste(part, (500 * (at % across), 375 * (at // across)))
        whole.save(path, quality=90)


def _training(data, recipe, peer):
    """The loop that `pretrain` runs, with every file decoded afresh as in a first epoch."""
    source, preprocessing = prepared(open_data(data), recipe, None, 0)
    model = lapdae.Model.untrained(Description(recipe=recipe, preprocessing=preprocessing, seed=0))
    run, networks = Run(Reader(source, preprocessing), Trainer(model.hardware, 0)), model.networks
    ours, theirs = (sum(weights.numel() for weights in network.parameters()) for network in (networks, peer))
    assert ours == theirs, "the two networks differ"
    return lambda: recipe.batch * fit_autoencoder(networks.encoder, networks.decoder, recipe, run, None).steps[0]


def _corrupting(name, side, times):
    x, random = torch.rand((128, 3, side, side)), np.random.default_rng(0)
    pictures = x.permute(0, 2, 3, 1).contiguous().numpy()
    detect()  # all three get the allocator's settings
    corrupt = {
        "ours": lambda: LaplacianNoise()(x),
        "OpenCV": lambda: np.stack([plain.corrupted(picture, random) for picture in pictures]),
        "kornia": lambda: plain.kornia_corrupted(x),
    }[name]
    return lambda: sum(len(corrupt()) for _ in range(times))


def _reading(folder, recipe):
    detect()
    reader = Reader(*prepared(open_data(folder), recipe, None, 0))
    return lambda: sum(len(batch.rows) for batch in reader.batches("Reading"))


def _embedding(file, images):
    model = lapdae.load(file)
    return lambda: len(model.embed(images))


def _seen(model, images):
    return model.description.preprocessing(torch.from_numpy(images))


def _probes():
    """Each takes features and labels, and gives a function that predicts. All standardise within their time."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def ours(rows, labels):
        head = fit_ridge(rows, labels, int(labels.max()) + 1)
        return lambda x: head(x).argmax(1)

    def theirs(classifier):
        return lambda rows, labels: make_pipeline(StandardScaler(), classifier).fit(rows.numpy(), labels).predict

    warnings.simplefilter("ignore", ConvergenceWarning)
    return {
        "ours": ours,
        "RidgeClassifierCV": theirs(RidgeClassifierCV(np.logspace(2, 6, 9))),
        "LogisticRegression": theirs(LogisticRegression(C=0.01)),
    }
