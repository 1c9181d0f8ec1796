"""All of a model's weights, built from its recipe."""

import torch
from torch import Tensor, nn

from lapdae.config import Recipe, StackRecipe
from lapdae.networks.alexnet import alexnet
from lapdae.networks.autoencoders import Autoencoder, Decoder, autoencoder
from lapdae.networks.backbones import backbone_network
from lapdae.networks.heads import Affine, unordered
from lapdae.networks.skips import SkipDecoder, skip_network
from lapdae.networks.stack import SparseCoder, stack
from lapdae.networks.tied import tied_network
from lapdae.networks.tuned import Classifier
from lapdae.ops.windows import fixed_crops

_SHOWN_FILTERS = 96


class Networks(nn.Module):
    def __init__(self, recipe: Recipe, channels: int, size: tuple[int, ...]) -> None:
        super().__init__()
        self.decoder: Decoder | SkipDecoder | None = None
        if isinstance(recipe, StackRecipe):
            self.encoder = stack(recipe, channels, size)
        elif recipe.backbone is not None:
            self.encoder, self.decoder = backbone_network(recipe.backbone, recipe.grid, channels, size)
        elif recipe.network in ("alexnet", "tied"):
            build = alexnet if recipe.network == "alexnet" else tied_network
            self.encoder, self.decoder = build(recipe.widths, recipe.grid, channels, size)
        elif recipe.restores:
            self.encoder, self.decoder = skip_network(recipe, channels, size)
        else:
            self.encoder, self.decoder = autoencoder(recipe, channels, size)
        self.projection = Affine(self.encoder.dimensions, recipe.compact.dimensions)
        self.head: Affine | None = None  # the probe
        self.tuned: nn.Module | None = None

    def views(self, x: Tensor, mirror: bool, layer: str | None = None) -> list[Tensor]:
        """The features of a batch and, if asked, of its mirror image along the last axis."""
        x = x.to(self.projection.mean.device)
        return [self.encoder.features(view, layer) for view in ([x, x.flip(-1)] if mirror else [x])]

    def votes(self, x: Tensor, mirror: bool, crops: int = 1) -> Tensor:
        """The fine-tuned classifier's own logits: the mean over `crops` and, if asked, their mirror images."""
        assert self.tuned is not None
        views = fixed_crops(x.to(self.projection.mean.device), crops)
        views += [view.flip(-1) for view in views] * mirror
        parts = (torch.cat([self.tuned(part) for part in self.encoder.chunks(view, 16)]) for view in views)
        return torch.stack(list(parts)).mean(0)

    def logits(self, x: Tensor, mirror: bool, crops: int = 1, views: list[Tensor] | None = None) -> tuple[Tensor, ...]:
        """The model's calibrated logits, and then those of its probe if it has one."""
        probe = [] if self.head is None else [self.head(unordered(views or self.views(x, mirror)))]
        if not isinstance(self.tuned, Classifier):
            return probe[0], probe[0]
        votes = self.tuned.weights[1] * self.votes(x, mirror, crops) + self.tuned.offsets
        return (self.tuned.weights[0] * probe[0] + votes, probe[0]) if probe else (votes,)

    def restore(self, x: Tensor) -> Tensor:
        """A batch as the decoder gives it back. The stack has none, and answers from its first stage."""
        first, parts = self.encoder.stages[0].module, self.encoder.chunks(x)
        if isinstance(first, SparseCoder):
            return torch.cat([first.restore(part) for part in parts])
        assert self.decoder is not None
        return torch.cat([Autoencoder(self.encoder, self.decoder)(part) for part in parts])

    def first_filters(self) -> Tensor:
        """Some of the first layer's filters `(filters, channels, *patch)`, each scaled about 0.5 to fit 0 to 1."""
        first = self.encoder.stages[0].module
        patches = (first.patterns() if isinstance(first, SparseCoder) else next(first.parameters()))[:_SHOWN_FILTERS]
        each = tuple(range(1, patches.ndim))
        patches = patches - patches.mean(each, keepdim=True)
        peaks = patches.abs().amax(each, keepdim=True).clamp(min=1e-12)
        return (0.5 + 0.5 * patches / peaks).detach().cpu()
