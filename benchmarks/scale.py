"""Surviving kills, sharing work between processes, and growing with the data. All through the command line."""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.headline import command
from benchmarks.sets import in_memory, splits

NARROW = """
items = 1000
patches = 20_000
compact = { items = 512, dimensions = 128 }
stages = [
    { channels = 16, patch = 5, components = 32, whitening_floor = 0.002, filters = 32, threshold = 0.5, steps = 100 },
    { channels = 32, components = 48, filters = 96, steps = 100 },
]
"""
KILLS = 20


def recipe_in(folder, base, steps=60):
    text = (
        NARROW if base == "stack" else f'base = "{base}"\nsteps = {steps}\ncompact = {{ items = 512, dimensions = 32 }}'
    )
    (path := Path(folder, f"{base}.toml")).write_text(text)
    return path


def shrunk_cifar(count, side):
    """Random crops, so that no two items are alike."""
    images, classes = (part.numpy() for part in in_memory("cifar10:train"))
    draw = np.random.default_rng(0)
    rows, (tops, lefts) = np.arange(count) % len(images), draw.integers(33 - side, size=(2, count))
    return np.lib.stride_tricks.sliding_window_view(images, (side, side), (2, 3))[rows, :, tops, lefts], classes[rows]


def kills():
    """Each job is killed at random moments after its imports, and resumed after each."""
    os.environ["LAPDAE_CHECKPOINT_SECONDS"] = "0.2"
    moments, rows = random.Random(0), []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LAPDAE_CACHE"], data = folder, Path(folder, "x.npz")
        np.savez(data, **dict(zip("xy", shrunk_cifar(1000, 16), strict=True)))
        names = ("stack", "lapdae", "dae", "lapdae-trans", "cae", "denoiser")
        jobs = {name: ["pretrain", data, "--recipe", recipe_in(folder, name)] for name in names}
        jobs["finetune"] = ["finetune", Path(folder, "stack"), data, "--steps", 50, "--encoder", "trained"]
        for at, (name, job) in enumerate(jobs.items()):
            whole, broken = Path(folder, name), Path(folder, f"{name}-killed")
            start, times = time.perf_counter(), len(range(at, KILLS, len(jobs)))
            working = subprocess.run(
                [sys.executable, "-m", "lapdae", *map(str, job), "--out", whole], check=True, capture_output=True
            )
            importing = 2.5  # seconds, about
            span, hits, with_checkpoint = max(0.5, time.perf_counter() - start - importing), 0, 0
            while hits < times:
                working = subprocess.Popen(
                    [*working.args[: 3 + len(job)], "--out", broken, "--resume"], stdout=subprocess.DEVNULL
                )
                time.sleep(importing + moments.uniform(0, span / 2))
                working.kill()
                hits += working.wait() == -9
                with_checkpoint += Path(f"{broken}.checkpoint").exists()
            command(*job, "--out", broken, "--resume")
            same = "yes" if whole.read_bytes() == broken.read_bytes() else "no"
            rows.append(
                {"Job": name, "Kills": hits, "Of them with a checkpoint": with_checkpoint, "The same file": same}
            )
    return rows


def processes():
    """On the same two cores, so this shows agreement and not speed."""

    def launched(nodes, *arguments):
        if not nodes:
            return command(*arguments)
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            common = [
                "-m",
                "torch.distributed.run",
                "--master-addr=127.0.0.1",
                f"--master-port={listener.getsockname()[1]}",
            ]
        common += [f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}"]
        with ThreadPoolExecutor() as pool:
            second = [sys.executable, *common, "--node-rank=1", "-m", "lapdae", *map(str, arguments)]
            others = [pool.submit(subprocess.run, second, check=True)] if nodes > 1 else []
            result = command(*arguments, launcher=[*common, "--node-rank=0"])
        for other in others:
            other.result()
        return result

    rows, (train, test) = [], splits("mnist")
    with tempfile.TemporaryDirectory() as folder:
        model, first, tuned, embeddings = (Path(folder, name) for name in ("model", "first", "tuned", "rows.npz"))
        alone = None
        scoring = train, "--test", test, "--labels", 5000
        for nodes, title in enumerate(["One process", "Two processes", "Two nodes"]):
            os.environ["OMP_NUM_THREADS"] = "1" if nodes else "2"
            row = {"": title}
            for name in ("lapdae", "stack"):
                launched(nodes, "pretrain", train, "--recipe", recipe_in(folder, name, 100), "--out", model, "--force")
                row[f"Probe of {name} %"] = f"{100 * launched(nodes, 'probe', model, *scoring)['accuracy']:.2f}"
            if not nodes:
                model.rename(first)
            options = "--from-scratch", "--steps", 150
            accuracy = launched(nodes, "finetune", first, *scoring, *options, "--out", tuned, "--force")["accuracy"]
            row["Fine-tuned %"] = f"{100 * accuracy:.2f}"
            launched(nodes, "embed", first, test, "--out", embeddings, "--force")
            found = dict(np.load(embeddings))
            alone = alone or found
            row["Rows"] = f"{len(found['names']):,}" + ", in order" * np.array_equal(found["names"], alone["names"])
            rows.append(row | {"Largest difference": f"{np.abs(found['embeddings'] - alone['embeddings']).max():.0e}"})
    return rows


def growth():
    seconds, gigabytes = {}, {}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.environ["LAPDAE_CACHE"] = folder
        model, items, labelled, query = (Path(folder, name) for name in ("model", "x.npy", "xy.npz", "query.npy"))
        for count in (50_000, 500_000):
            # Made elsewhere, because a child's peak memory starts from that of its parent.
            subprocess.run([sys.executable, "-m", "benchmarks.scale", str(count), items, labelled, query], check=True)
            jobs = {
                "pretrain": [items, "--recipe", recipe_in(folder, "stack"), "--out", model, "--force"],
                "embed": [model, items, "--out", Path(folder, "rows.npz"), "--force"],
                "probe": [model, labelled],
                "search": [model, items, "--query", query],
            }
            for name, arguments in jobs.items():
                result = command(name, *arguments)
                output = 4 * count * result["dimensions"] / 1e9 if name == "embed" else 0
                seconds.setdefault(name, []).append(result["seconds"])
                gigabytes.setdefault(name, []).append(result["gigabytes"] - output)
    return [
        {"Command": name, "Seconds": _grown(seconds[name], ".0f"), "Peak GB": _grown(gigabytes[name], ".2f")}
        for name in seconds
    ]


def large_folder():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        for at, pixels in enumerate(shrunk_cifar(200_000, 28)[0]):
            (within := Path(folder, "files", str(at // 1000))).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.transpose(1, 2, 0)).save(within / f"{at}.jpg")
        rows = []
        for name in ("stack", "lapdae"):
            start, out = time.perf_counter(), Path(folder, name)
            arguments = [
                sys.executable,
                "-m",
                "lapdae",
                "pretrain",
                Path(folder, "files"),
                "--recipe",
                name,
                "--out",
                out,
            ]
            with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
                while not Path(f"{out}.jsonl").exists():
                    assert process.poll() is None
                    time.sleep(0.1)
                process.kill()
            rows.append({"Recipe": name, "Seconds until step 20": f"{time.perf_counter() - start:.0f}"})
    return rows


def _grown(pair, form):
    return f"{pair[0]:{form}} to {pair[1]:{form}} ({pair[1] / pair[0]:.2f}x)"


if __name__ == "__main__":
    x, y = shrunk_cifar(int(sys.argv[1]), 12)
    np.save(sys.argv[2], x)
    np.savez(sys.argv[3], x=x, y=y)
    np.save(sys.argv[4], x[:3])
