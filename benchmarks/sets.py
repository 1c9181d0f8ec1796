"""The data sets that are benchmarked, all under `$LAPDAE_DATA`."""

import torch

from lapdae.data.builtin import HOMES, data_folder
from lapdae.data.opening import open_data


def splits(name):
    """The training and test DATA of a set, as the command takes them."""
    if name in HOMES:
        return f"{name}:train", f"{name}:test"
    folder = data_folder() / name
    if name in ("bccd", "voc"):
        return (f"{folder}:trainval", f"{folder}:test") if name == "bccd" else (f"{folder}:train", f"{folder}:val")
    if name.startswith("ucr/"):
        return str(folder / f"{folder.name}_TRAIN.tsv"), str(folder / f"{folder.name}_TEST.tsv")
    return str(folder / "train"), str(folder / ("test" if (folder / "test").exists() else "val"))


def in_memory(data):
    """Equal-sized colour images `(items, 3, height, width)` in uint8 and their class numbers, in a fixed shuffle."""
    source = open_data(data, labelled=True)
    order = torch.randperm(len(source), generator=torch.Generator().manual_seed(0)).tolist()
    rows, batches = source.read(order, lambda raw: raw.expand(-1, 3, -1, -1), 1024)
    classes = sorted(set(source.labels))
    return torch.cat(batches), torch.tensor([classes.index(source.labels[row]) for row in rows])
