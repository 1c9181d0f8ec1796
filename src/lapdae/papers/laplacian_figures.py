"""Figures 1 to 4 of the Laplacian paper: the basic network on MNIST and CIFAR-10."""

from pathlib import Path

import torch
import torch.nn.functional as F
from sklearn.manifold import TSNE
from torch import Tensor

from lapdae.evaluation.neighbours import nearest_others
from lapdae.figures.plates import draw_plate, strip
from lapdae.model.model import Model, load
from lapdae.ops import GaussianNoise, LaplacianNoise, collapse, decompose, reduce
from lapdae.ops.corruptions import PAPER_LEVELS
from lapdae.papers.bench import Bench, logged
from lapdae.papers.findings import Findings, Table
from lapdae.training.randomness import generator_for

NOISES = {"DAE": {"noise": [{"levels": 1}]}, "LapDAE": {}}

_SHOWN = 10


def figure_1(bench: Bench, picture: Path) -> Findings:
    digits, colour = _pairs(bench, "mnist"), {name: files[0] for name, files in _pairs(bench, "cifar10", 1).items()}
    x, classes = bench.test_items(load(digits["DAE"][0]), "mnist")
    spaces = {"Raw": [x.flatten(1).cpu()] * len(bench.seeds)}
    spaces |= {name: [_bottleneck(load(file), x) for file in files] for name, files in digits.items()}
    agreement = {name: [_precision(rows, classes)[0] for rows in each] for name, each in spaces.items()}

    photo = bench.test_items(load(colour["DAE"]), "cifar10")[0][:1].cpu()
    levels = [_corrupted_at(photo, level)[1] for level in range(len(decompose(photo, PAPER_LEVELS)))]
    shown = torch.cat([photo, GaussianNoise()(photo, generator_for(0, "shown")), *levels])
    kernels = {f"Kernels of {name}": strip(load(file).networks.first_filters(), 16) for name, file in colour.items()}
    embed = TSNE(perplexity=min(30, len(x) / 4), random_state=0).fit_transform
    maps = {name: (torch.from_numpy(embed(F.normalize(each[0]).numpy())), classes) for name, each in spaces.items()}
    draw_plate(picture, [{"Clean, with spatial noise, then with noise in each level": strip(shown)}, kernels], maps)

    found = Findings(_budget(load(digits["DAE"][0])))
    rows = {name: [each] for name, each in agreement.items()}
    found.tables.append(Table("Of a test digit's five nearest, those of its class", ["%"], rows))
    found.more("The DAE's space separates the digits better than the raw one", agreement["DAE"], agreement["Raw"])
    found.more("LapDAE's space separates them better than the DAE's", agreement["LapDAE"], agreement["DAE"])
    found.for_the_eye("Noise in a coarser level spreads over a larger part of the picture")
    found.for_the_eye("LapDAE's kernels respond more to edges and colour")
    return found


def figure_2(bench: Bench, picture: Path) -> Findings:
    photo = bench.test_items(bench.model("paper-lapdae", "cifar10", 0, steps=0), "cifar10")[0][:1].cpu()
    bands, gaussian = decompose(photo, PAPER_LEVELS), [photo]
    while len(gaussian) < len(bands):
        gaussian.append(reduce(gaussian[-1]))
    noisy, result = _corrupted_at(photo, min(2, len(bands) - 1))

    def levels(parts: list[Tensor], middle: float = 0.5) -> Tensor:
        shifted = [*(part + middle for part in parts[:-1]), parts[-1]]
        return strip(torch.cat([F.interpolate(part, photo.shape[2:]) for part in shifted]))

    rows = {
        "Gaussian pyramid": levels(gaussian, 0),
        "Laplacian pyramid": levels(bands),
        "With noise in one level": levels(noisy),
    }
    ends = {"Clean, and collapsed from the corrupted pyramid": strip(torch.cat([photo, result]), len(bands))}
    draw_plate(picture, [*({title: row} for title, row in rows.items()), ends])
    found = Findings("no training")
    found.for_the_eye("Noise in one level of the pyramid becomes blotches of that level's size")
    return found


def figure_3(bench: Bench, picture: Path) -> Findings:
    files = _pairs(bench, "mnist")
    x = bench.test_items(load(files["DAE"][0]), "mnist")[0]
    random = generator_for(0, "shown", device=x.device)
    noisy = {"spatial": GaussianNoise()(x, random), "Laplacian": LaplacianNoise()(x, random)}
    errors: dict[str, dict[str, list[float]]] = {name: {kind: [] for kind in noisy} for name in files}
    rows = {"Clean": x} | {f"With {kind} noise": corrupted for kind, corrupted in noisy.items()}
    for name, kind in [("DAE", "spatial"), ("DAE", "Laplacian"), ("LapDAE", "spatial"), ("LapDAE", "Laplacian")]:
        for file in files[name]:
            restored = load(file).networks.restore(noisy[kind])
            errors[name][kind].append(1000 * float(F.mse_loss(restored, x)))
            rows.setdefault(f"{name} on {kind} noise", restored)
    logs = {name: [logged(file, "error") for file in each] for name, each in files.items()}
    draw_plate(
        picture,
        [{title: strip(row[: 2 * _SHOWN])} for title, row in rows.items()],
        None,
        {name: each[0] for name, each in logs.items()},
    )

    found = Findings(_budget(load(files["DAE"][0])))
    columns = [f"On {kind} noise" for kind in noisy]
    found.tables.append(
        Table("Mean squared error x 1,000", columns, {name: list(own.values()) for name, own in errors.items()}, ".2f")
    )
    for kind in noisy:
        found.more(f"On {kind} noise the DAE errs more than LapDAE", errors["DAE"][kind], errors["LapDAE"][kind], ".2f")
    dae, lapdae = ([1000 * losses[-1] for _, losses in logs[name]] for name in NOISES)
    found.more("The DAE's training loss ends higher (but its noise is stronger, too)", dae, lapdae, ".2f")
    found.for_the_eye("LapDAE converges faster")
    return found


def figure_4(bench: Bench, picture: Path) -> Findings:
    models = {name: list(map(load, files)) for name, files in _pairs(bench, "cifar10").items()}
    models["Untrained"] = [bench.model("paper-lapdae", "cifar10", seed, steps=0) for seed in bench.seeds]
    x, classes = bench.test_items(models["DAE"][0], "cifar10")
    searches = {name: [_precision(_bottleneck(model, x), classes) for model in each] for name, each in models.items()}
    precision = {name: [share for share, _ in each] for name, each in searches.items()}

    one_of_each = x[[int((classes == number).nonzero()[0]) for number in classes.unique()]]
    rows = [{"Clean": strip(one_of_each, _SHOWN)}]
    rows += [
        {f"Reconstructed by {name}": strip(models[name][0].networks.restore(one_of_each), _SHOWN)} for name in NOISES
    ]
    rows.append({"Query": strip(x[:5], 1)})
    for name in NOISES:
        nearest = searches[name][0][1][:5]
        rows[-1][f"Nearest for {name}; red is another class"] = strip(
            x[nearest.flatten()], 5, (classes[nearest] != classes[:5, None]).flatten()
        )
    draw_plate(picture, rows)

    found = Findings(_budget(models["DAE"][0]))
    found.tables.append(
        Table(f"Precision at 5 among {len(x):,} test images", ["%"], {name: [each] for name, each in precision.items()})
    )
    found.more("LapDAE retrieves the right class more often than the DAE", precision["LapDAE"], precision["DAE"])
    found.more(
        "And more often than the untrained network (not in the paper)", precision["LapDAE"], precision["Untrained"]
    )
    return found


def _pairs(bench: Bench, data: str, seeds: int | None = None) -> dict[str, list[Path]]:
    return {
        name: [bench.file_of("paper-lapdae", data, seed, **noise) for seed in bench.seeds[:seeds]]
        for name, noise in NOISES.items()
    }


def _budget(model: Model) -> str:
    return f"{model.recipe.model_dump()['steps'][0]:,} steps of {model.recipe.batch} for each network"


def _bottleneck(model: Model, x: Tensor) -> Tensor:
    encoder = model.networks.encoder
    return torch.cat([encoder(part).flatten(1) for part in encoder.chunks(x)]).cpu()


def _precision(rows: Tensor, classes: Tensor) -> tuple[float, Tensor]:
    nearest = nearest_others(F.normalize(rows), 5)[1]
    return 100 * float((classes[nearest] == classes[:, None]).float().mean()), nearest


def _corrupted_at(x: Tensor, level: int) -> tuple[list[Tensor], Tensor]:
    bands = decompose(x, PAPER_LEVELS)
    bands[level] = GaussianNoise()(bands[level], generator_for(0, "shown", level))
    return bands, collapse(bands)
