"""From a model to a file that another program can run."""

import json
from pathlib import Path
from typing import Any, Literal, get_args

import safetensors.torch
import torch

from lapdae.config import AutoencoderRecipe
from lapdae.errors import LapdaeError
from lapdae.model.exporting import INPUT, Graph, write_onnx, write_torch
from lapdae.model.model import Model, load
from lapdae.networks.backbones import timm_weights
from lapdae.networks.encoder import Encoder
from lapdae.outputs import PathLike, check_output, replacing

Format = Literal["onnx", "torch", "timm"]

_SUFFIXES: dict[Format, str] = {"onnx": ".onnx", "torch": ".pt2", "timm": ".safetensors"}
_AXES = {1: "steps", 2: "height, width", 3: "depth, height, width"}


@torch.no_grad()
def export(
    model: Model | PathLike, *, out: PathLike, format: Format | None = None, force: bool = False
) -> dict[str, Any]:
    """Without `format`, the ending of `out` chooses. `code` in the result is the few lines that load the file."""
    format = format or next((name for name, suffix in _SUFFIXES.items() if str(out).lower().endswith(suffix)), "onnx")
    if format not in _SUFFIXES:
        raise LapdaeError(f"Unknown format '{format}': choose from {', '.join(get_args(Format))}.")
    path = check_output(out, force=force, suffixes=(_SUFFIXES[format],), inputs=[model])
    model = load(model)
    summary = {"out": str(path), "format": format, "classes": list(model.classes)}
    return summary | (_to_timm(model, path) if format == "timm" else _to_graph(model, path, format))


def _to_graph(model: Model, path: Path, format: Format) -> dict[str, Any]:
    graph, settings = Graph(model), model.description.preprocessing
    with replacing(path) as scratch:
        difference = (write_onnx if format == "onnx" else write_torch)(
            graph, scratch, {"classes": json.dumps(model.classes)}
        )
    dtype, outputs = str(graph.dtype).removeprefix("torch."), ", ".join(graph.outputs)
    layout = f"(items, {settings.channels}, {_AXES[len(settings.size)]}) of any size, as stored"
    layout = f"(items, 1, samples) at {settings.sample_rate} Hz" if settings.sample_rate else layout
    if format == "onnx":
        library, load_it = "onnxruntime", f"model = onnxruntime.InferenceSession({str(path)!r})"
        run = f'[{outputs}] = model.run(None, {{"{INPUT}": x}})'
    else:
        library, load_it = "torch", f"model = torch.export.load({str(path)!r}).module()"
        run = f"[{outputs}] = model(torch.as_tensor(x))"
    code = f"import {library}\n{load_it}\n# x is a {dtype} array {layout}\n{run}"
    return {"input_type": dtype, "outputs": graph.outputs, "difference": difference, "code": code}


def _to_timm(model: Model, path: Path) -> dict[str, Any]:
    recipe, settings = model.recipe, model.description.preprocessing
    if not isinstance(recipe, AutoencoderRecipe) or recipe.backbone is None:
        raise LapdaeError('Only a recipe with a backbone, such as "resnet18", loads into timm: use --format onnx.')
    # The last is the fine-tuned copy, if there is one.
    *_, encoder = (module for module in model.networks.modules() if isinstance(module, Encoder))
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(timm_weights(recipe.backbone, encoder, settings.channels)))
    centres = [low + span / 2 for low, span in zip(settings.low, settings.span, strict=True)]
    code = f"""import safetensors.torch, timm, torch
model = timm.create_model({recipe.backbone!r}, in_chans={settings.channels}, num_classes=0).eval()
model.load_state_dict(safetensors.torch.load_file({str(path)!r}), strict=True)
mean, std = torch.tensor([{centres}, {[span / 4 for span in settings.span]}])[..., None, None]
# x is a float tensor (items, {settings.channels}, {settings.size[0]}, {settings.size[1]})
# in which 8- and 16-bit values run from 0 to 1
maps = model.forward_intermediates((x - mean) / std, intermediates_only=True)"""
    return {"code": code}
