"""The basic network under Laplacian noise: lapdae's loop beside a plain PyTorch script, taking turns."""

import multiprocessing
import statistics
import time
from itertools import pairwise

import cv2
import numpy as np
import torch
from torch import nn

import lapdae
from benchmarks.sets import in_memory
from lapdae.data.opening import open_data
from lapdae.data.reader import Reader
from lapdae.data.survey import fit_preprocessing
from lapdae.methods.autoencoder import fit_autoencoder
from lapdae.methods.run import Run
from lapdae.model.file import Description
from lapdae.training.loop import Trainer

BATCH, STEPS, ROUNDS = 128, 10, 5


def plain_corruption(image, random):
    gaussian = [image]
    while len(gaussian) < 8 and max(gaussian[-1].shape[:2]) > 1:
        gaussian.append(cv2.pyrDown(gaussian[-1]))
    bands = [fine - cv2.pyrUp(coarse) for fine, coarse in pairwise(gaussian)] + [gaussian[-1]]
    level = random.integers(len(bands))
    bands[level] = bands[level] + random.standard_normal(bands[level].shape, np.float32) * (25 / 255)
    image = bands[-1]
    for band in reversed(bands[:-1]):
        image = band + cv2.pyrUp(image)
    return image


def plain(images):
    layers = []
    for inputs, width, stride in [(3, 32, 1), (32, 64, 2), (64, 128, 2), (128, 256, 2)]:
        layers += [nn.Conv2d(inputs, width, 3, stride, 1), nn.ReLU()]
    for inputs, width in [(256, 128), (128, 64), (64, 3)]:
        layers += [nn.ConvTranspose2d(inputs, width, 3, 2, 1, output_padding=1), nn.ReLU()]
    network, random = nn.Sequential(*layers[:-1]), np.random.default_rng(0)
    optimiser, pixels = torch.optim.Adam(network.parameters(), 1e-4), images.permute(0, 2, 3, 1).numpy()

    def steps():
        for _ in range(STEPS):
            clean = pixels[random.integers(len(pixels), size=BATCH)].astype(np.float32) / 255
            noisy = np.stack([plain_corruption(image, random) for image in clean])
            clean, noisy = (torch.from_numpy(x).permute(0, 3, 1, 2).contiguous() for x in (clean, noisy))
            nn.functional.mse_loss(network((noisy - 0.5) * 4), clean).backward()
            optimiser.step()
            optimiser.zero_grad()

    return network, steps


def ours(images):
    recipe = lapdae.load_recipe("lapdae").changed(noise=[{}], batch=BATCH, steps=STEPS)
    source = open_data(images)
    preprocessing = fit_preprocessing(source, recipe.size, torch.Generator())
    model = lapdae.Model.untrained(Description(recipe=recipe, preprocessing=preprocessing, seed=0))
    run, networks = Run(Reader(source, preprocessing), Trainer(model.hardware, 0)), model.networks
    return networks, lambda: fit_autoencoder(networks.encoder, networks.decoder, recipe, run, None)


def _serve(script, pipe):
    network, steps = script(in_memory("cifar10:test")[0][: 40 * BATCH])
    while pipe.recv():
        start = time.perf_counter()
        steps()
        pipe.send((BATCH * STEPS / (time.perf_counter() - start), sum(p.numel() for p in network.parameters())))


def training_speed():
    """Each side has a process of its own, because lapdae's allocator settings would also speed up the other."""
    context, pipes = multiprocessing.get_context("spawn"), {}
    for script in (plain, ours):
        pipes[script.__name__], theirs = context.Pipe()
        context.Process(target=_serve, args=(script, theirs), daemon=True).start()
    rounds = []
    for _ in range(1 + ROUNDS):  # the first warms up
        rounds.append({name: pipe.send(True) or pipe.recv() for name, pipe in pipes.items()})
        assert rounds[-1]["plain"][1] == rounds[-1]["ours"][1], "the two networks differ"
    for pipe in pipes.values():
        pipe.send(False)
    return [{name: statistics.median(turn[name][0] for turn in rounds[1:]) for name in pipes}]
