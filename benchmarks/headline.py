"""`lapdae pretrain` then `lapdae probe --test`, each a fresh process, timed from outside."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sets import splits


def command(*arguments, launcher=()):
    """The command's JSON, with its wall time and peak memory."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *launcher, "-m", "lapdae", *map(str, arguments), "--json"], stdout=subprocess.PIPE
    )
    result = json.loads(process.stdout.read())
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(result)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result | {"seconds": time.perf_counter() - start, "gigabytes": peak / 1e9}


def ours(name, minutes=None, few_labels=None):
    method = f"lapdae --minutes {minutes}" if minutes else "lapdae"
    return pretrain_and_probe(name, method, *splits(name), minutes, few_labels)


def pretrain_and_probe(name, method, train, test, minutes=None, few_labels=None):
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        fit = command("pretrain", train, "--out", model, *(["--minutes", minutes] if minutes else []))
        probes = [command("probe", model, train, "--test", test)]
        if few_labels:
            probes.append(command("probe", model, train, "--test", test, "--labels", few_labels))
    return [
        {
            "set": name,
            "method": method,
            "labels": probe["count"],
            "accuracy": probe["accuracy"],
            "knn_accuracy": probe["knn_accuracy"],
            "features": probe["features"],
            "pretrain_seconds": fit["seconds"],
            "probe_seconds": probe["seconds"],
            "gigabytes": max(fit["gigabytes"], probe["gigabytes"]),
        }
        for probe in probes
    ]
