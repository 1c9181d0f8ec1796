"""A convolutional timm model as the encoder of an autoencoder."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lapdae.errors import LapdaeError, missing_extra
from lapdae.networks.autoencoders import Centre, Decoder, UpStage
from lapdae.networks.encoder import Encoder, Stage
from lapdae.networks.layers import channels_last, placed


def backbone_network(name: str, grid: int, channels: int, size: tuple[int, ...]) -> tuple[Encoder, Decoder]:
    """From random weights. The decoder has one up-convolution for each halving."""
    if len(size) != 2:
        raise LapdaeError(f"The backbone {name} takes pictures or sound: leave it out of the recipe for other data.")
    backbone = _create(name, channels)
    stages, x = [], torch.zeros((1, channels, *size))
    for number, module in enumerate(_stages_of(backbone), 1):
        try:
            with torch.no_grad():
                x = module(x)
        except (RuntimeError, AssertionError) as error:
            raise LapdaeError(
                f"The backbone {name} cannot take items of {size[0]} x {size[1]}: try another."
            ) from error
        stages.append(Stage(f"stage{number}", module, x.shape[1], tuple(x.shape[2:]), x.numel() // 4))

    halvings = int(backbone.feature_info[-1]["reduction"]).bit_length() - 1
    widths = [channels, *(min(16 << level, 256) for level in range(1, halvings)), stages[-1].channels]
    ups = [UpStage(2, widths[level + 1], widths[level], 3, last=level == 0) for level in range(halvings)]
    if any(length << halvings < whole for length, whole in zip(stages[-1].size, size, strict=True)):
        raise LapdaeError(f"The backbone {name} needs sides that are multiples of {1 << halvings}: use --tile.")
    return Encoder(stages, grid), Decoder(ups)


def take_published_weights(name: str, encoder: Encoder, channels: int) -> None:
    with torch.random.fork_rng(devices=[]):
        backbone = _create(name, channels, published=True)
    for module, stage in zip(_stages_of(backbone), encoder.stages, strict=True):
        stage.module.load_state_dict(module.state_dict())


def published_network(name: str, side: int, device: torch.device) -> tuple[Callable[[Tensor], Tensor], int]:
    """Any timm model as a function of colour pictures from 0 to 1, and the side at which to show it those of `side`."""
    network = placed(_timm_model(name, 3, published=True), device)
    settings = network.pretrained_cfg
    mean, spread = (torch.tensor(settings[key], device=device).view(-1, 1, 1) for key in ("mean", "std"))
    own = settings["input_size"][-1]
    shown = own if settings.get("fixed_input_size") else min(own, max(128, 2 * side))
    return lambda x: network(channels_last((x - mean) / spread)), shown


def timm_weights(name: str, encoder: Encoder, channels: int) -> dict[str, Tensor]:
    """The state dict of `timm.create_model(name, in_chans=channels, num_classes=0)`."""
    with torch.random.fork_rng(devices=[]):
        backbone = _create(name, channels)
    for module, stage in zip(_stages_of(backbone), encoder.stages, strict=True):
        module.load_state_dict(stage.module.state_dict())
    return {key: weights.contiguous() for key, weights in backbone.state_dict().items()}


def _timm_model(name: str, channels: int, *, published: bool) -> Any:
    with missing_extra("timm"):
        import timm

    if ":" in name or not timm.is_model(name):  # a prefix such as hf-hub: would make timm fetch a description
        raise LapdaeError(f"timm has no model '{name}': give one such as resnet18.")
    try:
        return timm.create_model(name, pretrained=published, in_chans=channels, num_classes=0).eval()
    except Exception as error:  # the hub's client has its own exceptions for each failure
        raise LapdaeError(f"timm could not load {name}: {' '.join(str(error).split())[:200]}") from error


def _create(name: str, channels: int, *, published: bool = False) -> Any:
    backbone = _timm_model(name, channels, published=published)
    if not isinstance(getattr(backbone, "feature_info", None), list) or hasattr(backbone, "patch_embed"):
        raise LapdaeError(f"The timm model {name} is not convolutional: give one such as resnet18.")
    return backbone


def _stages_of(backbone: Any) -> list[nn.Module]:
    """The backbone's own layers, in runs that end where timm takes its features."""
    from timm.models import FeatureListNet

    nested = any("." in feature["module"] for feature in backbone.feature_info)
    try:
        flat: Any = FeatureListNet(backbone, tuple(range(len(backbone.feature_info))), flatten_sequential=nested)
    except AssertionError as error:
        raise LapdaeError("This timm model is not a chain of stages: give one such as resnet18.") from error
    stages: list[nn.Module] = []
    run: OrderedDict[str, nn.Module] = OrderedDict(centre=Centre())
    for key, layer in flat.items():
        run[key] = layer
        if key in flat.return_layers:
            stages.append(nn.Sequential(run).eval())
            run = OrderedDict()
    return stages
