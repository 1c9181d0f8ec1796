"""Strided convolutions of pictures on a CPU, with each pass recast where torch's own kernel is slow.

Filters are square, and `(coarse channels, fine channels, side, side)` whether they lead down or up.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

_FEW_CHANNELS = 4  # too few to fill a vector register
_MANY_CHANNELS = 64


def strided(x: Tensor, filters: Tensor, bias: Tensor | None, stride: int, padding: int, extra: int | None) -> Tensor:
    """As `conv2d` or, with `extra` output padding, as `conv_transpose2d`."""
    kind = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    tensors = (None if values is None else values.to(kind) for values in (x, filters, bias))
    result: Tensor = _Strided.apply(*tensors, stride, padding, extra)
    return result


class _Strided(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, filters: Tensor, bias: Tensor | None, stride: int, padding: int, extra: int | None
    ) -> Tensor:
        ctx.save_for_backward(x, filters)
        ctx.settings = stride, padding, extra is None
        if extra is None:
            return F.conv2d(x, filters, bias, stride, padding)
        size = [(length - 1) * stride + filters.shape[2] - 2 * padding + extra for length in x.shape[2:]]
        return _up(x, filters, bias, stride, padding, size)

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        (x, filters), (stride, padding, went_down) = ctx.saved_tensors, ctx.settings
        if not ctx.needs_input_grad[0]:
            to_x = None
        elif went_down:
            to_x = _up(pull, filters, None, stride, padding, x.shape[2:])
        else:
            to_x = F.conv2d(pull, filters, None, stride, padding)
        fine, coarse = (x, pull) if went_down else (pull, x)
        to_bias = pull.movedim(1, -1).sum(0).sum((0, 1)) if ctx.needs_input_grad[2] else None
        return to_x, _filter_gradient(fine, coarse, filters, stride, padding), to_bias, None, None, None


def _up(x: Tensor, filters: Tensor, bias: Tensor | None, stride: int, padding: int, size: list[int]) -> Tensor:
    inputs, channels, side, _ = filters.shape
    extra = [(length + 2 * padding - side) % stride for length in size]
    if channels > _FEW_CHANNELS:
        x = F.conv_transpose2d(x, filters, None, stride, padding, extra)  # with a bias, up to ten times as slow
        return x if bias is None else x.add_(bias[:, None, None])
    # Each place within a stride has its own taps, so a plain convolution gives them all, as more channels.
    taps = -(-(side + max(0, max(extra) - padding)) // stride)
    filters = F.pad(filters, (0, taps * stride - side) * 2).view(inputs, channels, taps, stride, taps, stride)
    filters = filters.flip(2, 4).permute(3, 5, 1, 2, 4, 0).flatten(0, 2).movedim(-1, 1)
    x = F.conv2d(x, filters, None if bias is None else bias.repeat(stride**2), padding=taps - 1).movedim(1, -1)
    x = x.unflatten(3, (stride, -1)).transpose(2, 3).flatten(3).unflatten(3, (-1, channels)).flatten(1, 2)
    return x.narrow(1, padding, size[0]).narrow(2, padding, size[1]).movedim(-1, 1).clone()


def _filter_gradient(fine: Tensor, coarse: Tensor, filters: Tensor, stride: int, padding: int) -> Tensor:
    if filters.dtype != torch.bfloat16 or filters.shape[1] < _MANY_CHANNELS:
        gradient: Tensor = conv2d_weight(fine, filters.shape, coarse, stride, padding)
        return gradient
    side, padded = filters.shape[2], F.pad(fine, (padding,) * 4).movedim(1, -1)
    patches = padded.unfold(1, side, stride).unfold(2, side, stride).movedim(3, -1).reshape(-1, filters[0].numel())
    return (coarse.movedim(1, -1).flatten(0, 2).T @ patches).view(len(filters), side, side, -1).movedim(-1, 1)
