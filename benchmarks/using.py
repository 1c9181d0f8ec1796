"""Putting a model to work: denoising beside non-local means, and repeated searches."""

import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import denoise_nl_means

import lapdae
from benchmarks.sets import in_memory
from lapdae.data.builtin import data_folder
from lapdae.ops import collapse, level_sizes

SIGMA = 25 / 255
TRAINING = data_folder() / "denoise" / "Train400"
BLOTCHY_LEVELS, SHORT_MINUTES = 4, 1
BLOTCHY = {"blotches": (0, 0, 1, 0), "every scale": (0.5, 0.5, 0.5, 0.5)}  # of sigma, in each level


def noise_like(clean, strengths, generator):
    sizes = level_sizes(clean.shape, len(strengths))
    bands = [
        strength * torch.randn((1, 1, *size), generator=generator)
        for strength, size in zip(strengths, sizes, strict=True)
    ]
    return collapse(bands)[0, 0].numpy()


def scored(method, restore, noise, **more):
    random, generator, ratios, seconds = np.random.default_rng(0), torch.Generator().manual_seed(0), [], 0
    for file in sorted((data_folder() / "denoise" / "Set12").glob("*.png")):
        clean = np.asarray(Image.open(file), np.float32) / 255
        unit = (
            random.standard_normal(clean.shape, np.float32)
            if noise == "white"
            else noise_like(clean, BLOTCHY[noise], generator)
        )
        start = time.perf_counter()
        result = restore(clean + SIGMA * unit)
        seconds += time.perf_counter() - start
        ratios.append(peak_signal_noise_ratio(clean, result.clip(0, 1), data_range=1))
    return {"noise": noise, "method": method, "psnr": float(statistics.mean(ratios)), "seconds": seconds, **more}


def with_model(method, model, noise):
    def restore(x):
        return lapdae.denoise(model, x, axes="HW")

    return scored(method, restore, noise, training_seconds=model.summary["seconds"])


def non_local_means(noise, settings=((5, 6), (7, 11))):
    def row(patch, distance):
        def restore(x):
            return denoise_nl_means(x, patch, distance, 0.6 * SIGMA, sigma=SIGMA)

        return scored(f"Non-local means, patch {patch}, distance {distance}", restore, noise)

    return [row(*setting) for setting in settings]


def denoising():
    return [with_model("denoiser", lapdae.pretrain(TRAINING, recipe="denoiser"), "white"), *non_local_means("white")]


def blotchy():
    rows = []
    for name, levels in {"white": 1, "Laplacian": BLOTCHY_LEVELS}.items():
        recipe = lapdae.load_recipe("denoiser").changed(noise=[{"levels": levels}])
        model = lapdae.pretrain(TRAINING, recipe=recipe, minutes=SHORT_MINUTES)
        rows += [with_model(f"denoiser, trained on {name} noise", model, noise) for noise in ("white", *BLOTCHY)]
    return rows + [non_local_means(noise, [(5, 6)])[0] for noise in BLOTCHY]


def searching():
    model, queries = lapdae.pretrain("cifar10:train"), in_memory("cifar10:test")[0][:100]

    def seconds(work):
        start = time.perf_counter()
        return work(), time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        os.environ["LAPDAE_CACHE"] = folder
        first = seconds(lambda: lapdae.Index(model, "cifar10:train"))[1]
        index, again = seconds(lambda: lapdae.Index(model, "cifar10:train"))
        query = statistics.median(seconds(lambda x=x: index.search(x[None]))[1] for x in queries)
        report = seconds(lambda: lapdae.report(model, "cifar10:train", out=Path(folder, "r.html")))[1]
        megabytes = Path(folder, "r.html").stat().st_size / 1e6
    return [{"first": first, "again": again, "query": query, "report": report, "megabytes": megabytes}]
