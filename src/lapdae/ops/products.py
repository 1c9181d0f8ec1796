"""Matrix products by the faster of torch's two libraries for a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor

# torch multiplies float32 by MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there.
AVX512 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"

_LEAST_WORK = 2**23  # multiplications; oneDNN first compiles a kernel for each shape
_SMALL_GRAM = 256


def linear(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weights.T + bias`."""
    learning = any(given is not None and given.requires_grad for given in (x, weights, bias))
    traced = torch.compiler.is_exporting() or (torch.is_grad_enabled() and learning)
    plain = x.is_cpu and x.dtype == weights.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if traced or not (AVX512 and plain) or x.numel() * len(weights) < _LEAST_WORK:
        return F.linear(x, weights, bias)
    if not weights.T.is_contiguous():  # with gaps between its rows, oneDNN would be a hundred times slower
        weights = weights.contiguous()
    bias = None if bias is None else bias.contiguous()  # oneDNN takes that for granted
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weights, bias, "none", [], "")
    return product


def gram(rows: Tensor) -> Tensor:
    """`rows @ rows.T`, for little over half the work: it is symmetric."""
    if len(rows) <= _SMALL_GRAM:
        return linear(rows, rows)
    upper, lower = rows.chunk(2)
    between = linear(lower, upper)
    return torch.cat([torch.cat([gram(upper), between.T], 1), torch.cat([between, gram(lower)], 1)])
