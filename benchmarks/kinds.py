"""Data other than 8-bit photographs: series beside MiniRocket, sound as waveforms, and a 16-bit copy of a set."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

DEEP_ITEMS = (4000, 2000)


def _lapdae(train, test):
    import lapdae

    summary = lapdae.probe(lapdae.pretrain(train), train, test=test).summary
    return summary["accuracy"], summary["features"]


def _minirocket(train, test):
    from aeon.classification.convolution_based import MiniRocketClassifier

    train, test = np.loadtxt(train), np.loadtxt(test)
    classifier = MiniRocketClassifier(n_jobs=-1, random_state=0).fit(train[:, None, 1:], train[:, 0])
    return classifier.score(test[:, None, 1:], test[:, 0]), classifier.pipeline_[-1].n_features_in_


def _twice(job, train, test):
    """The first go pays for importing the library; the second does not."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        accuracy, features = job(train, test)
        seconds.append(time.perf_counter() - start)
    return {"accuracy": accuracy, "features": features, "first_seconds": seconds[0], "second_seconds": seconds[1]}


def series():
    from benchmarks.sets import splits

    def apart(job, name):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_twice, job, *splits(name)).result()

    apart(_minirocket, "ucr/ECG5000")  # fills numba's cache on disk, which users pay for only once
    return [
        {"series": name.removeprefix("ucr/"), "method": method, **apart(job, name)}
        for name in ("ucr/ECG5000", "ucr/ElectricDevices")
        for method, job in {"lapdae": _lapdae, "MiniRocket": _minirocket}.items()
    ]


def waveforms():
    """The spoken digits as plain series, the alternative to log-mel pictures."""
    import soundfile

    from benchmarks.headline import pretrain_and_probe
    from benchmarks.sets import splits

    with tempfile.TemporaryDirectory() as folder:
        for split in map(Path, splits("fsdd")):
            for file in split.glob("*/*.wav"):
                wave, copy = soundfile.read(file)[0], Path(folder, file.relative_to(split.parent)).with_suffix(".npy")
                copy.parent.mkdir(parents=True, exist_ok=True)
                np.save(copy, wave / wave.std())
        return pretrain_and_probe("fsdd", "lapdae, as waveforms", f"{folder}/train", f"{folder}/test", few_labels=100)


def sixteen_bits():
    import tifffile

    from benchmarks.headline import pretrain_and_probe
    from benchmarks.sets import in_memory, splits

    copies = {"8-bit": lambda x: x, "16-bit": lambda x: x.astype(np.uint16) * 12 + 300}
    rows = []
    for depth, stored in copies.items():
        with tempfile.TemporaryDirectory() as folder:
            for split, data, count in zip(("train", "test"), splits("cifar10"), DEEP_ITEMS, strict=True):
                x, y = (part[:count].numpy() for part in in_memory(data))
                for index, (pixels, label) in enumerate(zip(x.transpose(0, 2, 3, 1), y, strict=True)):
                    Path(folder, split, str(label)).mkdir(parents=True, exist_ok=True)
                    tifffile.imwrite(Path(folder, split, str(label), f"{index}.tif"), stored(pixels))
            rows += pretrain_and_probe("cifar10-tiff", f"lapdae, {depth}", f"{folder}/train", f"{folder}/test")
    return rows
