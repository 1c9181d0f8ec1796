"""From results to the tables and the plot in `docs/`."""

import re
from pathlib import Path
from statistics import mean, stdev

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
PICTURES = {"cifar10": "CIFAR-10", "mnist": "MNIST", "imagenette": "Imagenette", "places20": "places20"}
SETS = PICTURES | {"fsdd": "Spoken digits", "weizmann": "Weizmann actions", "cifar10-tiff": "CIFAR-10 as TIFF"}
SCORES = {
    "accuracy": "Linear",
    "knn_accuracy": "kNN",
    "clean": "Undamaged",
    "noisy": "Noisy",
    "blurred": "Blurred",
    "unevenly_lit": "Unevenly lit",
}
TARGETS = ("training", "alexnet", "corruption", "reading", "features", "help_page")
FAMILIES = ("lapdae", "tuned SimCLR", "lightly", "ImageNet")


def publish(results, page):
    parts = {name: part["rows"] for name, part in results.items()}
    runs = [row for rows in parts.values() for row in rows if "set" in row]
    runs.sort(key=lambda row: (list(SETS).index(row["set"]), -row["labels"], _family(row), row["pretrain_seconds"]))
    epoch = parts["lightly"][0]["pretrain_seconds"] if "lightly" in parts else None
    machine = next(iter(results.values()))["machine"]
    blocks = {
        "machine": f"Measured on {machine}." + (f" One peer epoch took {epoch:.0f} s." if epoch else ""),
        "accuracy": _accuracy([row for row in runs if row["set"] in PICTURES], epoch),
        "kinds": _accuracy([row for row in runs if row["set"] not in PICTURES], epoch),
        "series": _series(parts.get("series")),
        "denoising": _denoising([*parts.get("denoising", []), *parts.get("blotchy", [])]),
        "search": _search(parts.get("search")),
        "tuning": _tuning([row for rows in parts.values() for row in rows if "tuned" in row]),
        "compare": _compare(parts.get("compare")),
        **{name: _as_given(parts.get(name)) for name in ("kills", "processes", "growth", "large-folder")},
        **{name: _as_given(parts.get(name)) for name in ("float32", "float32-avx2")},
        "targets": _as_given([row for name in TARGETS for row in parts.get(name, [])]),
        "doors": _doors([row for rows in parts.values() for row in rows if "door" in row]),
        "ablation": _spread(parts.get("ablation")),
        "end-to-end": _spread(parts.get("end-to-end")),
    }
    text = (path := DOCS / f"{page}.md").read_text(encoding="utf-8")
    for name, block in blocks.items():
        text = re.sub(f"(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{block}\n\g<2>", text, flags=re.DOTALL)
    path.write_text(text, encoding="utf-8")
    if plotted := [row for row in runs if row["set"] == "cifar10" and row["labels"] == 50_000]:
        _plot(plotted, epoch)


def _family(row):
    return next(index for index, family in enumerate(FAMILIES) if row["method"].startswith(family))


def _total(row):
    return None if row["probe_seconds"] is None else row["pretrain_seconds"] + row["probe_seconds"]


def _table(rows):
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value, form, factor=1):
    return format(value * factor, form) if value else ""


def _accuracy(runs, epoch):
    rows = [
        {
            "Data": SETS[row["set"]],
            "Labels": f"{row['labels']:,}",
            "Method": row["method"],
            "Linear %": _cell(row["accuracy"], ".2f", 100),
            "kNN %": _cell(row.get("knn_accuracy"), ".2f", 100),
            "Features": f"{row['features']:,}",
            "Pretrain s": _cell(row["pretrain_seconds"], ".0f"),
            "Probe s": _cell(row["probe_seconds"], ".0f"),
            "Peer epochs": _cell(_total(row), ".2f", 1 / epoch) if epoch else "",
            "Peak GB": _cell(row.get("gigabytes"), ".1f"),
        }
        for row in runs
    ]
    return _table(rows) if rows else "Not measured."


def _series(rows):
    if not rows:
        return "Not measured."
    peers = {row["series"]: row for row in rows if row["method"] != "lapdae"}
    table = []
    for row in rows:
        cells = {"Data": row["series"], "Method": row["method"], "Accuracy %": _cell(row["accuracy"], ".2f", 100)}
        cells["Features"] = f"{row['features']:,}"
        for title, key in {"First": "first_seconds", "Second": "second_seconds"}.items():
            cells[f"{title} go, s"] = f"{row[key]:.1f} ({row[key] / peers[row['series']][key]:.2f})"
        table.append(cells)
    return _table(table)


def _denoising(rows):
    table = [
        {
            "Noise": row["noise"],
            "Method": row["method"],
            "Training s": _cell(row.get("training_seconds"), ".0f"),
            "PSNR dB": f"{row['psnr']:.2f}",
            "Set12 s": f"{row['seconds']:.2f}",
        }
        for row in sorted(rows, key=lambda row: (row["noise"] != "white", row["noise"]))
    ]
    return _table(table) if table else "Not measured."


def _search(rows):
    if not rows:
        return "Not measured."
    cells = {"First index s": "{first:.0f}", "From the cache s": "{again:.1f}", "A query s": "{query:.3f}"}
    cells |= {"Report s": "{report:.0f}", "Report MB": "{megabytes:.1f}"}
    return _table([{title: form.format(**rows[0]) for title, form in cells.items()}])


def _as_given(rows):
    return _table([{title: str(value) for title, value in row.items()} for row in rows]) if rows else "Not measured."


def _tuning(runs):
    names = SETS | {"camvid": "CamVid", "bccd": "BCCD", "voc": "VOC sample"}
    rows = [
        {
            "Data": names[row["tuned"]],
            "Task": row["task"],
            "Labels": f"{row['count']:,}",
            "Start": "random" if row["scratch"] else "pretrained",
            "Score %": f"{100 * next(row[key] for key in ('miou', 'map', 'accuracy') if row[key] is not None):.2f}",
            "Probe alone %": _cell(row["probe_accuracy"], ".2f", 100),
            "11-point mAP %": _cell(row["map_11_point"], ".2f", 100),
            "Steps": f"{row['steps']:,}",
            "Pretrain s": _cell(row["pretrain_seconds"], ".0f"),
            "Finetune s": f"{row['seconds']:.0f}",
        }
        for row in runs
    ]
    return _as_given(rows)


def _compare(rows):
    if not rows:
        return "Not measured."
    table, [run] = {}, rows
    for row in run["results"]:
        cell = f"{100 * row['accuracy']:.1f} ({100 * row['low']:.1f} to {100 * row['high']:.1f})"
        table.setdefault(row["method"], {"Accuracy %": row["method"]})[f"{row['labels']:,} labels"] = cell
    times = (
        f"It took {run['seconds'] / 60:.0f} minutes. Each run from scratch had up to {run['scratch_seconds']:.0f} s."
    )
    return f"{_table(list(table.values()))}\n\n> {run['verdict']}\n\n{times}"


def _doors(rows):
    tables = []
    for kind in dict.fromkeys(row["kind"] for row in rows):
        lines, own = {}, [row for row in rows if row["kind"] == kind]
        for row in own:
            cells = {
                f"{row['items']:,} items: s": f"{row['command']:.1f} ({row['command'] / row['baseline']:.1f}x)",
                f"{row['items']:,}: Python s": f"{row['python']:.2f}",
                f"{row['items']:,}: GB": f"{row['gigabytes']:.1f}",
            }
            lines.setdefault(row["door"], {kind.title(): row["door"]}).update(cells)
        baselines = " and ".join(f"{seconds:.1f} s" for seconds in dict.fromkeys(row["baseline"] for row in own))
        tables.append(f"{_table(list(lines.values()))}\n\nThe baselines took {baselines}.")
    return "\n\n".join(tables) or "Not measured."


def _spread(rows):
    if not rows:
        return "Not measured."
    table = []
    for variant in dict.fromkeys(row["variant"] for row in rows):
        seeds = [row for row in rows if row["variant"] == variant]
        percents = {title: [100 * row[key] for row in seeds] for key, title in SCORES.items() if key in seeds[0]}
        cells = {f"{title} %": f"{mean(values):.1f} ± {stdev(values):.1f}" for title, values in percents.items()}
        sizes = {"Features": f"{seeds[0]['features']:,}", "Pretrain s": f"{mean(row['seconds'] for row in seeds):.0f}"}
        table.append({"Variant": variant, **cells, **sizes})
    return _table(table)


def _plot(runs, epoch):
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    names = (
        "lapdae",
        "SimCLR, tuned like lapdae",
        "SimCLR, lightly as shipped",
        "ResNet-18, trained on ImageNet's labels",
    )
    for index, (name, marker) in enumerate(zip(names, "osD^", strict=True)):
        if points := sorted((_total(row) / 60, 100 * row["accuracy"]) for row in runs if _family(row) == index):
            axes.plot(*zip(*points, strict=True), marker=marker, color=f"C{index}", label=name)
        for point in points:
            axes.annotate(
                f"{point[1]:.1f}",
                point,
                (-10, 7) if index == 0 else (7, -11),
                textcoords="offset points",
                color=f"C{index}",
            )
    if epoch:
        axes.axvline(epoch / 60, color="0.6", linestyle=":", label="One peer epoch")
    axes.set(xlabel="Minutes for pretraining and probe together", ylabel="CIFAR-10 linear probe, %", xscale="log")
    axes.set_xticks([2, 5, 10, 20, 50], [2, 5, 10, 20, 50])
    axes.minorticks_off()
    axes.margins(0.08)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=2)
    figure.savefig(DOCS / "accuracy-against-time.png", dpi=110)
