"""What can be reproduced. It needs no torch, so the list comes at once."""

from typing import NamedTuple


class Target(NamedTuple):
    title: str
    module: str
    function: str
    data: tuple[str, ...]  # keys of a scale's data


_VOC = ("multilabel", "detect", "segment")

TARGETS = {
    "laplacian-figure-1": Target(
        "Corruption by level, kernels, and t-SNE of MNIST", "laplacian_figures", "figure_1", ("mnist", "cifar10")
    ),
    "laplacian-figure-2": Target("Corrupting a pyramid, step by step", "laplacian_figures", "figure_2", ("cifar10",)),
    "laplacian-figure-3": Target(
        "MNIST reconstructions, crossed noise, convergence", "laplacian_figures", "figure_3", ("mnist",)
    ),
    "laplacian-figure-4": Target(
        "CIFAR-10 reconstruction and retrieval", "laplacian_figures", "figure_4", ("cifar10",)
    ),
    "laplacian-figure-5": Target("AlexNet's first filters", "laplacian_tables", "figure_5", ("ImageNet",)),
    "laplacian-table-1": Target("Linear probes of each layer", "laplacian_tables", "table_1", ("ImageNet", "Places")),
    "laplacian-table-2": Target(
        "Classification, detection and segmentation", "laplacian_tables", "table_2", ("ImageNet", *_VOC)
    ),
    "stacked-figure-1": Target("Restoring spiked digits", "stacked", "figure_1", ("mnist",)),
    "stacked-figure-2": Target("Filters with and without pooling", "stacked", "figure_2", ("mnist",)),
    "stacked-table-1": Target("Pooling and fine-tuning on MNIST", "stacked", "table_1", ("mnist",)),
    "masci-table": Target(
        "Pretrained and random weights, by the number of labels", "stacked", "masci_table", ("mnist", "cifar10")
    ),
}
