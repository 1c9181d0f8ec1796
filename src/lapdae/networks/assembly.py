"""All of a model's weights, built from its recipe."""

from torch import Tensor, nn

from lapdae.config import Recipe, StackRecipe
from lapdae.networks.autoencoders import Decoder, autoencoder
from lapdae.networks.heads import Affine
from lapdae.networks.stack import stack


class Networks(nn.Module):
    def __init__(self, recipe: Recipe, channels: int, size: tuple[int, ...]) -> None:
        super().__init__()
        self.decoder: Decoder | None = None
        if isinstance(recipe, StackRecipe):
            self.encoder = stack(recipe, channels, size)
        else:
            self.encoder, self.decoder = autoencoder(recipe, channels, size)
        self.projection = Affine(self.encoder.dimensions, recipe.compact.dimensions)
        self.head: Affine | None = None

    def views(self, x: Tensor, mirror: bool, layer: str | None = None) -> list[Tensor]:
        """The features of a batch and, if asked, of its mirror image along the last axis."""
        x = x.to(self.projection.mean.device)
        return [self.encoder.features(view, layer) for view in ([x, x.flip(-1)] if mirror else [x])]
