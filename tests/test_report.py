import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import torch
from conftest import SMALL, stripes, write_folder
from PIL import Image

import lapdae
from lapdae.figures import page
from lapdae.jobs import report

AWKWARD = ["a,b.png", 'q"x.png', "l'église #1 & 2.png", "=1+1.png", "<b>.png", "<img src=x onerror=broken()>.png"]


@pytest.fixture
def browse(tmp_path):
    """Opens a page in headless Chromium, runs the body of an async function in it, and gives what that returns."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs Chromium")

    def browse(path, script):
        watcher = (
            "<script>const faults = []; addEventListener('error', (event) => faults.push(event.message));</script>"
        )
        runner = f"""<script>addEventListener("load", async () => {{
            const result = await (async () => {{ draw(); {script} }})().catch((error) => faults.push(String(error)));
            document.body.textContent = JSON.stringify({{ result, faults }});
        }});</script>"""
        copy = tmp_path / "browsed.html"
        copy.write_text(path.read_text("utf-8").replace("<body>", "<body>" + watcher) + runner, "utf-8")
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        flags += " disable-sync dump-dom virtual-time-budget=5000 window-size=1400,900"
        flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
        command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
        dom = subprocess.run([*command, copy.as_uri()], capture_output=True, encoding="utf-8", timeout=120).stdout
        answer = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
        assert answer["faults"] == []
        return answer["result"]

    return browse


def test_a_click_shows_an_items_neighbours_and_names_stay_text(run, browse, model, model_file, tmp_path):
    x, y = stripes(30)
    folder = write_folder(tmp_path / "<i>data", x[6:], y[6:], classes=("<u>", "b&amp;"))
    for name, pixels in zip(AWKWARD, x, strict=False):
        Image.fromarray(pixels).save(folder / name)
    (folder / "<script>.png").touch()
    status, summary, _ = run("report", model_file, folder, "--out", tmp_path / "r.html")
    assert (status, summary["count"], summary["collapsed"]) == (0, 30, False)
    assert not re.search(r"https?://", (tmp_path / "r.html").read_text("utf-8"))
    seen = browse(
        tmp_path / "r.html",
        """
        const texts = (selector) => [...document.querySelectorAll(selector)].map((node) => node.textContent);
        const [item, x, y] = framed[3], box = canvas.getBoundingClientRect();
        canvas.dispatchEvent(new MouseEvent("click", { clientX: box.left + x + 20, clientY: box.top + y + 20 }));
        const clicked = { aimed: items.names[item], chosen: texts("#chosen .name"), near: texts("#nearest .name") };
        const pixels = document.querySelector("#chosen canvas").getContext("2d").getImageData(0, 0, 192, 192).data;
        const green = Array.from({ length: 400 }, (_, at) =>
            pixels[4 * (192 * Math.floor(9.6 * Math.floor(at / 20) + 4.8) + Math.floor(9.6 * (at % 20) + 4.8)) + 1]);
        document.querySelector("#legend button").click();
        const withoutClass = shown.length;
        Object.assign(byId("find"), { value: "ÉGLISE" }).dispatchEvent(new Event("input"));
        const named = items.names.map((_, at) => (choose(at, false), texts("#chosen .name")[0]));
        return { ...clicked, green, withoutClass, found: shown.length, named, legend: texts("#legend button"),
            title: texts("h1"), skipped: texts("#skipped td"), markup: texts("b, u, h1 i, img[src=x]") };
        """,
    )
    nearest = lapdae.search(model, folder, folder / seen["aimed"], k=9).matches
    assert seen["chosen"] + seen["near"] == [match.name for match in nearest]
    with Image.open(folder / seen["aimed"]) as picture:
        assert np.corrcoef(seen["green"], np.asarray(picture)[..., 1].ravel())[0, 1] > 0.8
    assert set(AWKWARD) < set(seen["named"])
    assert (seen["legend"], seen["title"], seen["markup"]) == (["<u>", "b&amp;"], ["<i>data"], [])
    assert (seen["withoutClass"], seen["found"], seen["skipped"]) == (18, 1, ["<script>.png", "the file is empty"])


def test_each_tile_of_sound_plays_its_own_part(browse, small, tmp_path):
    time = np.arange(8000 * 3 + 120) / 8000
    soundfile.write(tmp_path / "a.wav", np.sin(2 * np.pi * 500 * (1 + time // 1) * time) / 2, 8000)
    model = lapdae.pretrain(tmp_path / "a.wav", recipe=small["stack"])
    lapdae.report(model, tmp_path / "a.wav", out=tmp_path / "r.html")
    sources = browse(tmp_path / "r.html", 'return [0, 2].map((at) => (choose(at), byId("chosen").lastChild.src));')
    for source, hertz in zip(sources, (500, 1500), strict=True):
        wave, rate = soundfile.read(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        assert np.abs(np.fft.rfft(wave)).argmax() * rate / len(wave) == pytest.approx(hertz, abs=5)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(("size", "channels"), [((33, 47), 20), ((60,), 2), ((9, 12, 10), 1)])
def test_every_recipe_and_rank_is_reported_beside_its_baselines(small, tmp_path, name, size, channels):
    x, axes = stripes(6, size, channels)[0], "N" + "DHW"[-len(size) :] + "C"
    model = lapdae.pretrain(x, recipe=small[name], axes=axes)
    errors = lapdae.report(model, x, out=tmp_path / "r.html", axes=axes)["errors"]
    seen = model.reader(x, axes).read(range(6)).x
    assert errors["predicting_the_mean"] == pytest.approx(float(seen.var(0, correction=0).mean()), rel=1e-4)
    assert 0 < errors["model"] < (errors["predicting_the_mean"] if name == "stack" else 2)


def test_mostly_black_images_are_reported_as_collapsed(model, tmp_path):
    x = stripes(40)[0]
    x[3:] = 0
    assert lapdae.report(model, x, out=tmp_path / "r.html")["collapsed"]
    assert "Signs of collapse" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(("count", "mapped"), [(1, 1), (2, 2), (30, 20)])
def test_any_number_of_items_gives_a_page(model, tmp_path, monkeypatch, count, mapped):
    monkeypatch.setattr(report, "MOST_ITEMS", 20)
    summary = lapdae.report(model, stripes(count)[0], out=tmp_path / "r.html")
    assert (summary["count"], summary["mapped"]) == (count, mapped)


def test_thumbnails_keep_to_their_room_even_if_they_are_noise():
    noise = torch.randint(256, (400, 32, 32, 3), generator=torch.Generator().manual_seed(0)).byte()
    room = 400 * page.ATLAS_BYTES // report.MOST_ITEMS
    assert len(page.atlases(noise, room)["pages"][0]) < 4 / 3 * room + 30
