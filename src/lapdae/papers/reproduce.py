"""From the name of a figure or a table to a page with our result, the paper's, and the fate of each claim."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

from lapdae.config import suggestion
from lapdae.errors import LapdaeError
from lapdae.outputs import PathLike, check_output, replacing
from lapdae.papers.findings import Findings
from lapdae.papers.scales import Scale, scale_named
from lapdae.papers.targets import TARGETS


def reproduce(
    name: str | None = None,
    *,
    out: PathLike | None = None,
    scale: str | Scale = "small",
    data: PathLike | None = None,
    seeds: int = 3,
    force: bool = False,
) -> dict[str, Any]:
    """Write `name.md`, `name.json` and any picture in the folder `out`. Without a `name`, list the targets.

    `data` is the folder of the data sets. Runs that have ended are kept in `out/parts`, and are not run again.
    """
    if name is None:
        return {"targets": {key: target.title for key, target in TARGETS.items()}}
    if name not in TARGETS:
        raise LapdaeError(f"There is no target '{name}'.{suggestion(name, list(TARGETS))}")
    if out is None or seeds < 1:
        raise LapdaeError("Give --out DIR for the results, and at least 1 for --seeds.")
    target, folder = TARGETS[name], Path(out).expanduser()
    page, figures = (check_output(folder / f"{name}{ending}", force=force) for ending in (".md", ".json"))
    picture = check_output(folder / f"{name}.png", force=force or not page.exists())  # it is drawn before the end

    import torch

    from lapdae.data.builtin import data_folder
    from lapdae.papers.bench import Bench

    if isinstance(scale, str):
        scale = scale_named(scale, Path(data).expanduser().absolute() if data else data_folder())
    for part in (part for key in target.data for part in scale.data[key]):
        if Path(part).is_absolute() and not (Path(part).exists() or Path(part.rpartition(":")[0] or part).exists()):
            raise LapdaeError(f"{name} needs {part} at the {scale.name} scale: put it there, or give --data.")
    bench = Bench(folder, scale, range(seeds))
    for key in target.data:
        bench.check(key)
    with torch.no_grad():
        work = getattr(import_module(f"lapdae.papers.{target.module}"), target.function)
        found: Findings = work(bench, picture)

    used = {key: _short(scale.data[key][0]) for key in target.data}
    summary = {
        "name": name,
        "scale": scale.name,
        "data": used,
        "budget": found.budget,
        "seeds": seeds,
        "tables": [table._asdict() for table in found.tables],
        "claims": [claim._asdict() for claim in found.claims],
    }
    stand_ins = scale.name != "full" and any(key not in ("mnist", "cifar10") for key in used)
    parts = [
        f"# {name}: {target.title}",
        f"At the {scale.name} scale, on {', '.join(dict.fromkeys(used.values()))}: {found.budget}."
        + f" Seeds: {seeds}." * bool(found.tables)
        + " These are stand-ins for the paper's data, so the two sets of figures cannot be compared." * stand_ins,
        *[f"![{target.title}]({picture.name})"] * picture.exists(),
        *(table.markdown() for table in found.tables),
        "| Claim | Here | Evidence |\n| --- | --- | --- |\n" + "\n".join(f"| {' | '.join(c)} |" for c in found.claims),
    ]
    for path, text in {figures: json.dumps(summary, indent=1), page: "\n\n".join(parts)}.items():
        with replacing(path) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")
    return summary | {"page": str(page), "picture": str(picture) if picture.exists() else None}


def _short(data: str) -> str:
    """A set's name without its place or its split."""
    path = Path(data.rpartition(":")[0] or data)
    return path.parent.name if path.name == "train" else path.stem
