"""Two real processes on loopback. One script makes many calls, because starting them is most of the time."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from conftest import SMALL, shapes, stripes, write_folder, write_masks

import lapdae

JOBS = """
import json, sys, numpy as np, torch, lapdae
from lapdae.data import reader
from lapdae.training.hardware import detect
from lapdae.training.loop import Schedule, Trainer

class Mean(torch.nn.Linear):
    def forward(self, batch, generator):
        return {"loss": (batch - self.bias).square().mean()}

class Plain:
    def state(self): return []
    def step(self, rate): mean.bias.data -= rate * mean.bias.grad

reader._VALUES_A_BATCH = 3 * 1200  # three items
recipes, model, seen = json.loads(sys.argv[1]), sys.argv[2], {}
with lapdae.teamwork() as team:
    mean = Mean(1, 1)
    Trainer(detect(), 0).train("", mean, lambda *_: team.share(torch.tensor([1.0, 2, 9])), Schedule(0.5, 1), Plain())
    seen["mean"] = mean.bias.item()
    for name, recipe in recipes.items():
        pretrained = lapdae.pretrain("train", recipe=recipe, out=name)
        seen[name] = [pretrained.digest(), pretrained.summary["count"], pretrained.summary["skipped"]]
    seen["timed"] = lapdae.pretrain("train", recipe=recipes["stack"], minutes=0.02).digest()
    lapdae.embed(model, "seven", out="seven.npz")
    seen["probe"] = lapdae.probe(model, "train", test="seven").summary
    for name, data, test in [("classify", "train", "seven"), ("segment", "masks", "masks")]:
        tuned = lapdae.finetune(model, data, test=test, steps=12, out=name)
        seen[name] = tuned.summary | {"digest": tuned.digest()}
json.dump(seen, open(f"{team.rank}.json", "w"))
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def torchrun(folder, port, *arguments, nodes=1, node=0):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    launcher += [f"--nnodes={nodes}", f"--node-rank={node}", f"--nproc-per-node={2 // nodes}"]
    surroundings = os.environ | {"OMP_NUM_THREADS": "1", "LAPDAE_DEVICE": "cpu", "LAPDAE_CACHE": str(folder / "cache")}
    return subprocess.Popen(
        [*launcher, *map(str, arguments)],
        cwd=folder,
        env=surroundings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.fixture(scope="module")
def pair(small, model_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    x, y = stripes(7, seed=1)
    y[2] = 1
    write_folder(folder / "seven", x, y)
    write_folder(folder / "train", *stripes(25))
    write_masks(folder / "masks", shapes(7))
    for name in ("train", "seven"):
        (folder / name / "down" / "000 empty.png").touch()
    (folder / "jobs.py").write_text(JOBS)
    process = torchrun(
        folder, free_port(), "jobs.py", json.dumps({name: str(path) for name, path in small.items()}), model_file
    )
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors
    return folder, *(json.loads((folder / f"{rank}.json").read_text()) for rank in range(2))


def test_the_gradient_is_the_mean_over_the_items_not_over_the_processes(pair):
    assert pair[1]["mean"] == pair[2]["mean"] == pytest.approx(4)


@pytest.mark.parametrize("name", SMALL)
def test_both_end_with_the_model_that_one_has_written(pair, name):
    folder, first, second = pair
    assert first[name] == second[name]
    assert first[name] == [
        lapdae.load(folder / name).digest(),
        25,
        [{"name": "down/000 empty.png", "reason": "the file is empty"}],
    ]
    assert first["timed"] == second["timed"]


def test_the_stacks_statistics_are_those_of_all_the_items(pair, small):
    shared, alone = lapdae.load(pair[0] / "stack"), lapdae.pretrain(pair[0] / "train", recipe=small["stack"])
    whitenings = [model.networks.encoder.stages[0].module.whiten.weight.flatten(1) for model in (shared, alone)]
    torch.testing.assert_close(*(matrix.T @ matrix for matrix in whitenings), atol=0.05, rtol=0.01)


def test_seven_items_give_the_rows_and_the_score_of_one_process(pair, model):
    folder, first, _ = pair
    alone, shared = lapdae.embed(model, folder / "seven"), np.load(folder / "seven.npz")
    assert (shared["names"].tolist(), len(alone.names)) == (alone.names, 7)
    np.testing.assert_allclose(shared["embeddings"], alone.embeddings, atol=2e-5)
    for name in ("probe", "classify"):
        assert (first[name]["test_count"], first[name]["accuracy"]) == (7, 6 / 7)


def test_a_segmenter_is_scored_on_each_mask_once(pair):
    folder, first, second = pair
    assert first["segment"]["digest"] == second["segment"]["digest"] == lapdae.load(folder / "segment").digest()
    masks = zip(lapdae.load(folder / "segment").predict(folder / "masks").masks, shapes(7), strict=True)
    assert first["segment"]["accuracy"] == pytest.approx(
        np.mean([said == true for said, (_, true, _) in masks]), abs=1e-3
    )
    assert np.sum(first["segment"]["confusion"]) == 7 * 40 * 56


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_two_nodes_end_with_a_message_when_one_is_killed_and_then_resume(small, tmp_path, monkeypatch):
    monkeypatch.setenv("LAPDAE_CHECKPOINT_SECONDS", "0")
    (tmp_path / "r.toml").write_text(small["lapdae"].read_text().replace("steps = 6", "steps = 120"))
    np.save(tmp_path / "x.npy", stripes(128)[0])
    command = ["-m", "lapdae", "pretrain", "x.npy", "--recipe", "r.toml", "--out", "m", "--resume", "--json"]

    def started():
        port = free_port()
        return [torchrun(tmp_path, port, *command, nodes=2, node=node) for node in range(2)]

    first, second = started()
    while first.poll() is None and not (tmp_path / "m.jsonl").exists():
        time.sleep(0.005)
    with open(f"/proc/{second.pid}/task/{second.pid}/children") as children:  # noqa: PTH123
        os.kill(int(children.read().split()[0]), 9)
    assert "Another process of this job has stopped" in first.communicate(timeout=60)[1]
    second.communicate(timeout=60)
    assert (first.returncode != 0, (tmp_path / "m").exists(), (tmp_path / "m.checkpoint").exists()) == (
        True,
        False,
        True,
    )

    said, unsaid = (node.communicate(timeout=120)[0] for node in started())
    assert (json.loads(said)["processes"], json.loads(said)["training"][0]["steps"], unsaid) == (2, 120, "")
