import json
import os
import re
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from conftest import SMALL, same_weights, shapes, stripes, write_boxes, write_folder, write_masks

import lapdae
from lapdae import LapdaeError
from lapdae.model import cache
from lapdae.progress import listening


class Crash(BaseException):
    """Nothing catches it, so nothing is saved on the way out."""


@pytest.fixture(autouse=True)
def checkpoints_at_every_chance(monkeypatch):
    monkeypatch.setenv("LAPDAE_CHECKPOINT_SECONDS", "0")


def crashed(job, task, done=0, how=None):
    """Run `job` until `task` reports that it has `done` that many parts."""

    def listen(*progress):
        if progress[:2] == (task, done):
            if how is None:
                raise Crash
            os.kill(os.getpid(), how)

    with listening(listen), pytest.raises(Crash if how is None else KeyboardInterrupt):
        job()


def reports_of(job):
    seen = []
    with listening(lambda *progress: seen.append(progress[:2])):
        return job(), seen


@pytest.mark.parametrize("name", SMALL)
def test_a_run_that_crashes_again_and_again_ends_as_an_unbroken_one(small, name, tmp_path):
    recipe = lapdae.load_recipe(small[name])
    job = partial(
        lapdae.pretrain, stripes(300, (12, 12))[0], recipe=recipe.changed(compact={"items": 300, "dimensions": 8})
    )
    whole, broken = job(out=tmp_path / "a"), partial(job, out=tmp_path / "b", resume=True)
    for part in whole.summary["training"]:
        crashed(broken, part["part"], 4)
    crashed(broken, "Embedding, 2 of 2", 1)
    resumed, reports = reports_of(broken)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert resumed.summary["training"] == whole.summary["training"]
    assert not {task for task, _ in reports} & {
        "Embedding, 1 of 2",
        *(part["part"] for part in whole.summary["training"]),
    }
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a", "a.jsonl", "b", "b.jsonl"]
    logs = [
        [json.loads(line) | {"time": 0} for line in (tmp_path / f"{run}.jsonl").read_text().splitlines()]
        for run in "ab"
    ]
    assert logs[0] == logs[1] != []


@pytest.mark.parametrize("task", ["classify", "multilabel", "segment", "detect"])
def test_fine_tuning_resumes_bit_for_bit(model, task, tmp_path):
    write = write_masks if task == "segment" else write_boxes
    data = stripes(30) if task == "classify" else write(tmp_path / "data", shapes(6))
    job = partial(lapdae.finetune, model, data, task=task, steps=5, encoder="trained")
    crashed(partial(job, out=tmp_path / "m"), "Fine-tuning", 3)
    resumed, reports = reports_of(partial(job, out=tmp_path / "m", resume=True))
    assert same_weights(resumed, job())
    assert [done for name, done in reports if name in ("Fine-tuning", "Choosing settings")] == [3, 4, 5]
    assert job(out=tmp_path / "m", resume=True).summary == resumed.summary


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_request_to_stop_saves_that_very_step(small, how, tmp_path, monkeypatch):
    monkeypatch.delenv("LAPDAE_CHECKPOINT_SECONDS")
    job, before = partial(lapdae.pretrain, stripes(40)[0], recipe=small["lapdae"]), signal.getsignal(how)
    crashed(partial(job, out=tmp_path / "m"), "Training", 4, how)
    resumed, reports = reports_of(partial(job, out=tmp_path / "m", resume=True))
    assert [done for task, done in reports if task == "Training"] == [5, 6]
    assert same_weights(resumed, job())
    assert signal.getsignal(how) == before


def test_a_timed_run_resumes_with_its_plan_and_can_be_repeated(small, tmp_path):
    x, out = stripes(80)[0], tmp_path / "m.safetensors"
    job = partial(lapdae.pretrain, x, recipe=small["stack"], minutes=0.03, out=out, resume=True)
    crashed(job, "Stage 2", 2)
    assert same_weights(job(), lapdae.pretrain(x, recipe=out))


def test_changed_settings_and_data_are_refused_by_name(small, tmp_path):
    data, recipe = write_folder(tmp_path / "data", *stripes(8)), lapdae.load_recipe(small["lapdae"])
    job = partial(lapdae.pretrain, data, recipe=recipe, out=tmp_path / "m", resume=True)
    crashed(job, "Training", 2)
    for change, message in [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"recipe": recipe.changed(batch=7)}, "recipe.batch was 32 and is now 7"),
        ({"resume": False}, "interrupted run"),
    ]:
        with pytest.raises(LapdaeError, match=message):
            job(**change)
    (data / "down" / "003.png").write_bytes((data / "down" / "001.png").read_bytes())
    with pytest.raises(LapdaeError, match=r"down/003\.png .* has changed"):
        job()
    assert job(resume=False, force=True).summary["count"] == 8


def test_one_changed_value_or_label_of_an_array_is_refused(model, tmp_path):
    x, y = stripes(30)
    crashed(partial(lapdae.finetune, model, (x, y), steps=4, out=tmp_path / "m"), "Fine-tuning", 2)
    other = x.copy()
    other[17, 0, 0, 0] ^= 1
    for data, message in [((other, y), "item 17"), ((x, 1 - y), "the labels")]:
        with pytest.raises(LapdaeError, match=message):
            lapdae.finetune(model, data, steps=4, out=tmp_path / "m", resume=True)


def test_resuming_after_the_end_keeps_the_model_but_only_if_this_run_made_it(small, tmp_path):
    job = partial(lapdae.pretrain, stripes(8)[0], recipe=small["dae"], out=tmp_path / "m", resume=True)
    first = job()
    again, reports = reports_of(job)
    assert (again.summary, again.digest(), reports) == (first.summary, first.digest(), [])
    with pytest.raises(LapdaeError, match="already exists"):
        job(seed=1)


def test_the_oldest_notes_of_ended_runs_make_room(small, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_NOTE_BYTES", 1)
    job = partial(lapdae.pretrain, stripes(8)[0], recipe=small["dae"], resume=True)
    job(out=tmp_path / "a", seed=1)
    last = job(out=tmp_path / "b")
    assert len(list((cache.cache_folder() / "finished").iterdir())) == 1
    assert job(out=tmp_path / "b").summary == last.summary


def test_a_damaged_or_foreign_checkpoint_is_explained(small, model_file, tmp_path):
    job = partial(lapdae.pretrain, stripes(8)[0], recipe=small["dae"], out=tmp_path / "m", resume=True)
    crashed(job, "Training", 2)
    whole = (tmp_path / "m.checkpoint").read_bytes()
    newer = re.sub(rb'(?<={\\"version\\": )\d', b"9", whole)
    for content, message in [
        (whole[:-9], "damaged"),
        (model_file.read_bytes(), "not a lapdae"),
        (newer, "another version"),
    ]:
        (tmp_path / "m.checkpoint").write_bytes(content)
        with pytest.raises(LapdaeError, match=message):
            job()


def test_a_full_disk_leaves_the_last_checkpoint_whole(small, tmp_path):
    resource = pytest.importorskip("resource")
    job = partial(lapdae.pretrain, stripes(40)[0], recipe=small["lapdae"])
    crashed(partial(job, out=tmp_path / "m"), "Training", 3)
    kept, limits = (tmp_path / "m.checkpoint").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(kept) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            job(out=tmp_path / "m", resume=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [kept]
    assert same_weights(job(out=tmp_path / "m", resume=True), job())


def test_a_file_in_the_logs_place_is_kept(small, tmp_path):
    (tmp_path / "train.jsonl").write_text('{"text": "mine"}')
    with pytest.raises(LapdaeError, match="already exists"):
        lapdae.pretrain(stripes(8)[0], recipe=small["dae"], out=tmp_path / "train")


def test_a_bad_output_is_found_before_the_data_is_opened(model, tmp_path):
    (tmp_path / "file").touch()
    for job in (partial(lapdae.pretrain, "missing"), partial(lapdae.finetune, model, "missing")):
        with pytest.raises(LapdaeError, match="not a writable folder"):
            job(out=tmp_path / "file" / "m")


def test_the_command_survives_sigterm_and_kill(small, tmp_path):
    (tmp_path / "r.toml").write_text(small["cae"].read_text().replace("steps = 6", "steps = 60"))
    np.save(tmp_path / "x.npy", x := stripes(128)[0])
    command = [sys.executable, "-m", "lapdae", "pretrain", "x.npy", "--recipe", "r.toml", "--out", "m", "--resume"]
    for how, status, lines in [(signal.SIGTERM, 130, 1), (signal.SIGKILL, -9, 4)]:
        process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        while process.poll() is None and not (
            (tmp_path / "m.jsonl").exists() and (tmp_path / "m.jsonl").read_text().count("\n") >= lines
        ):
            time.sleep(0.005)
        process.send_signal(how)
        assert ("--resume" in process.communicate()[1], process.returncode) == (how == signal.SIGTERM, status)
    resumed = lapdae.pretrain(tmp_path / "x.npy", recipe=tmp_path / "r.toml", out=tmp_path / "m", resume=True)
    assert same_weights(resumed, lapdae.pretrain(x, recipe=tmp_path / "r.toml"))
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["stack", "lapdae"])
def test_the_monitor_reaches_the_log_and_tensorboard_and_changes_nothing(small, name, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    job = partial(lapdae.pretrain, stripes(40)[0], recipe=small[name])
    watched = job(monitor=stripes(40, seed=1), out=tmp_path / "m", tensorboard=tmp_path / "board")
    assert same_weights(watched, job())
    last = json.loads((tmp_path / "m.jsonl").read_text().splitlines()[-1])
    assert last["knn_accuracy"] > 0.8
    events = EventAccumulator(str(tmp_path / "board")).Reload().Scalars(f"{last['part']}/knn_accuracy")
    assert (events[-1].step, events[-1].value) == (last["step"], pytest.approx(last["knn_accuracy"]))
