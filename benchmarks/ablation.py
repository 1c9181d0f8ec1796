"""What each part of a recipe is worth, at a scale where three seeds take minutes. No mirror images are used."""

import time

import torch
import torch.nn.functional as F

import lapdae
from benchmarks.sets import in_memory, splits
from lapdae.evaluation.neighbours import NeighbourVote
from lapdae.evaluation.ridge import fit_ridge
from lapdae.methods.budget import scaled
from lapdae.networks.heads import embedding
from lapdae.ops import expand, reduce

SEEDS = (0, 1, 2)
LABELS, TESTED, DAMAGED = 5000, 4000, 1000
STACK_EFFORT, END_TO_END_MINUTES = 0.05, 0.4


def damaged(x):
    """Test images from 0 to 1, as a poorer camera would give them."""
    generator = torch.Generator().manual_seed(0)
    light = F.interpolate(0.4 + 0.9 * torch.rand((len(x), 1, 2, 2), generator=generator), x.shape[2:], mode="bilinear")
    return {
        "noisy": (x + 0.04 * torch.randn(x.shape, generator=generator)).clamp(0, 1),
        "blurred": expand(reduce(x), x.shape[2:]),
        "unevenly_lit": (x * light).clamp(0, 1),
    }


@torch.no_grad()
def scores(model, train, test, *, in_full):
    def features(x):
        return torch.cat([model.networks.views(batch.x, False)[0].cpu() for batch in model.reader(x).batches("")])

    (x, y), (unseen, truth) = train, test
    rows, test_rows, projection = features(x[:LABELS]), features(unseen[:TESTED]), model.networks.projection.cpu()
    head = fit_ridge(rows, y[:LABELS], 10)
    guesses = {"accuracy": head(test_rows).argmax(1)}
    if in_full:
        vote = NeighbourVote(embedding(projection, [rows]), y[:LABELS], 10)
        guesses |= {"knn_accuracy": vote(embedding(projection, [test_rows])), "clean": guesses["accuracy"][:DAMAGED]}
        guesses |= {name: head(features(z)).argmax(1) for name, z in damaged(unseen[:DAMAGED] / 255).items()}
    shares = {name: float((guess == truth[: len(guess)]).float().mean()) for name, guess in guesses.items()}
    return shares | {"features": rows.shape[1]}


def compared(variants, minutes=None, *, in_full):
    train, test = map(in_memory, splits("cifar10"))
    rows = []
    for seed in SEEDS:
        for name, recipe in variants.items():
            start = time.perf_counter()
            model = lapdae.pretrain(train[0], recipe=recipe, seed=seed, minutes=minutes)
            row = {"variant": name, "seed": seed, "seconds": time.perf_counter() - start}
            rows.append(row | scores(model, train, test, in_full=in_full))
    return rows


def stack_ablation():
    usual = scaled(lapdae.load_recipe(), STACK_EFFORT)
    usual = usual.changed(compact=usual.compact.changed(items=1024))

    def with_noise(**noise):
        return usual.changed(noise=[noise], compact=usual.compact.changed(noise=[noise]))

    variants = {
        "Laplacian noise (the default)": usual,
        "Spatial noise": with_noise(levels=1),
        "No noise": with_noise(strength=0, levels=1),
        "A dropped band": with_noise(kind="masking", strength=1),
        "Filters left as sampled patches": usual.changed(stages=[stage.changed(steps=0) for stage in usual.stages]),
    }
    return compared(variants, in_full=True)


def end_to_end():
    usual = lapdae.load_recipe("lapdae")
    literal = usual.changed(noise=[{}], batch=128, learning_rate=1e-4, decay=False)
    variants = {"lapdae": usual, "dae": lapdae.load_recipe("dae"), "The paper's settings": literal}
    untrained = {"Untrained": usual.changed(steps=0, compact=usual.compact.changed(items=128, dimensions=64))}
    return compared(variants, END_TO_END_MINUTES, in_full=False) + compared(untrained, in_full=False)
