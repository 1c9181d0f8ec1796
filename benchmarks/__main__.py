"""Run the benchmarks, each in a process of its own, then rewrite the tables and the plot in `docs/`."""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.made import KINDS
from benchmarks.part import measure
from benchmarks.publish import TARGETS, publish

SPEED = {
    **{name: ("targets", name) for name in TARGETS},
    "float32": ("targets", "without_bfloat16"),
    "float32-avx2": ("targets", "without_bfloat16", "avx2"),
    **{f"doors-{kind}": ("doors", "doors", kind) for kind in KINDS},
}

# Module, function, arguments. Imported only in the part's own process, so that none inherits another's tuning.
PARTS = {
    "cifar10": ("headline", "ours", "cifar10", None, 1000),
    "lightly": ("peers", "lightly_epoch"),
    "mnist": ("headline", "ours", "mnist", None, 1000),
    "imagenette": ("headline", "ours", "imagenette"),
    "places20": ("headline", "ours", "places20"),
    "cifar10-short": ("headline", "ours", "cifar10", 0.25),
    "cifar10-long": ("headline", "ours", "cifar10", 30),
    "simclr-short": ("peers", "tuned_simclr", 60),
    "simclr-long": ("peers", "tuned_simclr", 240),
    "resnet-cifar10": ("peers", "imagenet_resnet", "cifar10", 80),
    "resnet-imagenette": ("peers", "imagenet_resnet", "imagenette", 128),
    "resnet-places20": ("peers", "imagenet_resnet", "places20", 128),
    "sound": ("headline", "ours", "fsdd", None, 100),
    "waveforms": ("kinds", "waveforms"),
    "video": ("headline", "ours", "weizmann"),
    "series": ("kinds", "series"),
    "sixteen-bits": ("kinds", "sixteen_bits"),
    "denoising": ("using", "denoising"),
    "blotchy": ("using", "blotchy"),
    "search": ("using", "searching"),
    "tuned-cifar10": ("tuning", "tuned", "cifar10"),
    "tuned-mnist": ("tuning", "tuned", "mnist"),
    "tuned-camvid": ("tuning", "tuned", "camvid", 20),
    "tuned-bccd": ("tuning", "tuned", "bccd", 20),
    "tuned-voc": ("tuning", "voc"),
    "compare": ("tuning", "compared"),
    "kills": ("scale", "kills"),
    "processes": ("scale", "processes"),
    "growth": ("scale", "growth"),
    "large-folder": ("scale", "large_folder"),
    **SPEED,
    "ablation": ("ablation", "stack_ablation"),
    "end-to-end": ("ablation", "end_to_end"),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"speed, or by default all of: {', '.join(PARTS)}")
    chosen = [part for name in parser.parse_args().parts or PARTS for part in (SPEED if name == "speed" else [name])]
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    os.environ["LAPDAE_DEVICE"] = "cpu"  # as the peers are run
    for name in chosen:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measured = pool.submit(measure, *PARTS[name]).result()
        print(name, json.dumps(measured), flush=True)
        page = "speed" if name in SPEED else "benchmarks"
        file = Path(__file__).with_name("speed.json" if name in SPEED else "results.json")
        earlier = json.loads(file.read_text()) if file.exists() else {}
        # Times from two machines cannot be compared, so another machine's results are dropped.
        results = {part: kept for part, kept in earlier.items() if kept["machine"] == measured["machine"]}
        results[name] = measured
        file.write_text(json.dumps(results, indent=1) + "\n")
        publish(results, page)


if __name__ == "__main__":
    main()
