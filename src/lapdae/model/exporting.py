"""A model as one graph from stored values to answers, for programs that do not have lapdae."""

import copy
import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lapdae.data.preprocessing import FULL_SCALE
from lapdae.data.sound import frame_seconds, log_mel
from lapdae.errors import LapdaeError, missing_extra
from lapdae.model.model import Model
from lapdae.networks.heads import embedding

INPUT = "items"
_TOLERANCE = 2e-3


class Graph(nn.Module):
    """Takes `(items, channels, *axes)` of any size as they are stored, or waveforms `(items, 1, samples)`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        tuning = model.description.tuning
        if tuning is not None and tuning.is_dense:
            raise LapdaeError("A segmenter or detector cannot be exported as a graph: run it with `lapdae predict`.")
        self._crops = tuning.crops if tuning else 1
        self.networks = copy.deepcopy(model.networks).cpu().requires_grad_(False)
        self.networks.decoder = None
        self.preprocessing, self._mirror = model.description.preprocessing, model.description.mirror
        self.outputs = ["embeddings", *(["probabilities"] if model.classes else [])]
        stored = {str(dtype).removeprefix("torch."): dtype for dtype in FULL_SCALE}
        self.dtype = next((stored[name] for name in stored if name in self.preprocessing.number_types), torch.float32)

    def forward(self, items: Tensor) -> tuple[Tensor, ...]:
        rate = self.preprocessing.sample_rate
        x = self.preprocessing(items if rate is None else log_mel(items, rate))
        views = self.networks.views(x, self._mirror)
        rows = embedding(self.networks.projection, views)
        if len(self.outputs) == 1:
            return (rows,)
        logits = self.networks.logits(x, self._mirror, self._crops, views)[0]
        return rows, logits.sigmoid() if self._crops > 1 else logits.softmax(1)

    def example(self, count: int, stretch: float) -> Tensor:
        """Random items in the range of the training data, at `stretch` times the working size."""
        settings, random = self.preprocessing, torch.Generator().manual_seed(count)
        size = [round(length * stretch) + 2 * (stretch != 1) for length in settings.size]
        if rate := settings.sample_rate:
            return torch.randn((count, 1, round((size[1] + 3) * frame_seconds(rate) * rate)), generator=random) / 9
        low, span = (torch.tensor(ends).view(-1, *[1] * len(size)) for ends in (settings.low, settings.span))
        x = low + span * torch.rand((count, settings.channels, *size), generator=random)
        if settings.centring:  # which `low` and `span` come after
            share = torch.tensor(settings.centring)[:, None]
            x += x.mean(2, keepdim=True) * share / (1 - share)
        return (x.clamp(0, 1) * FULL_SCALE[self.dtype] if self.dtype in FULL_SCALE else x).to(self.dtype)

    def program(self) -> torch.export.ExportedProgram:
        example = self.example(3, 1.5)
        self(example)  # constants that are kept for later calls must be made outside the trace
        free = dict.fromkeys([0, *range(2, example.ndim)], torch.export.Dim.DYNAMIC)
        return torch.export.export(self.eval(), (example,), dynamic_shapes=(free,))


def write_onnx(graph: Graph, path: Path, metadata: dict[str, str]) -> float:
    """Returns the largest difference from the native model, as onnxruntime runs the file."""
    with missing_extra("onnx"):
        import onnxruntime
        import onnxscript  # noqa: F401 - torch's exporter needs it

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(graph.program(), input_names=[INPUT], output_names=graph.outputs, verbose=False)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    program.model.metadata_props.update(metadata)
    program.save(path, external_data=False)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return _difference(graph, lambda x: session.run(None, {INPUT: x.numpy()}))


def write_torch(graph: Graph, path: Path, metadata: dict[str, str]) -> float:
    program = graph.program()
    program.example_inputs = None  # they would be pickled
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    with warnings.catch_warnings(action="ignore"):
        torch.export.save(program, path, extra_files=metadata)
        module = torch.export.load(path).module()
    return _difference(graph, lambda x: [output.numpy() for output in module(x)])


def _difference(graph: Graph, exported: Callable[[Tensor], Sequence[NDArray[Any]]]) -> float:
    examples = [graph.example(count, stretch) for count, stretch in ((1, 1), (2, 0.7), (5, 2.3))]
    pairs = [pair for x in examples for pair in zip(graph(x), exported(x), strict=True)]
    difference = float(np.max([np.abs(ours.numpy() - theirs).max() for ours, theirs in pairs]))
    if not difference <= _TOLERANCE:
        raise LapdaeError(f"The exported model differs from the native one by {difference:.2g}, so it was not written.")
    return difference
