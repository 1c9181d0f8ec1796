"""`lapdae pretrain` then `lapdae probe --test`, each a fresh process, timed from outside."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.sets import splits
from benchmarks.turns import timed

# A process starts with its parent's peak memory as its own, so the parent has to be small.
_WATCHER = """import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(bool(status))"""


def command(*arguments, launcher=()):
    """The command's JSON, with its wall time and peak memory."""
    line = [sys.executable, *launcher, "-m", "lapdae", *map(str, arguments), "--json"]
    ran, seconds = timed(subprocess.run, [sys.executable, "-S", "-c", _WATCHER, *line], stdout=subprocess.PIPE)
    if ran.returncode:
        raise RuntimeError(ran.stdout)
    result, peak = ran.stdout.rsplit(maxsplit=1)
    return json.loads(result) | {"seconds": seconds, "gigabytes": int(peak) / 1e9}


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
