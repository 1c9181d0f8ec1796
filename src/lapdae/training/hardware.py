"""The fastest safe way to compute on this machine."""

import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from lapdae.errors import LapdaeError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)

    @contextmanager
    def learning(self, network: nn.Module) -> Iterator[None]:
        """Around a forward pass whose gradients will be taken.

        On a map that is shorter than its filter along some axis, oneDNN's bfloat16 kernels can give a wrong gradient
        of the filter. Such a convolution runs in float32.
        """
        with ExitStack() as hooks, torch.enable_grad(), self.autocast(), ExitStack() as in_float32:

            def before(layer: _ConvNd, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
                if all(length >= side for length, side in zip(given[0].shape[2:], layer.kernel_size, strict=True)):
                    return given
                in_float32.enter_context(torch.autocast("cpu", enabled=False))
                return given[0].float(), *given[1:]

            for layer in network.modules() if self.bfloat16 and self.device.type == "cpu" else ():
                if isinstance(layer, _ConvNd):
                    hooks.enter_context(layer.register_forward_pre_hook(before))
                    hooks.enter_context(layer.register_forward_hook(lambda *_: in_float32.close()))
            yield


def detect() -> Hardware:
    """A GPU if there is one, and bfloat16 where it is native. `LAPDAE_DEVICE` and `LAPDAE_BFLOAT16` overrule."""
    _keep_freed_memory()
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    name = os.environ.get("LAPDAE_DEVICE") or best
    if name == "cuda" and "LOCAL_RANK" in os.environ:  # under torchrun, each process has a GPU of its own
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise LapdaeError(f"LAPDAE_DEVICE={name} is not a device of this machine: try {best}.") from error
    if device.type == "cuda":  # float32 is asked for where precision matters, and cuDNN would keep 10 bits of it
        torch.backends.cudnn.allow_tf32 = False
    forced = os.environ.get("LAPDAE_BFLOAT16")
    return Hardware(device, forced != "0" if forced else _has_bfloat16(device))


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Elsewhere torch emulates it, many times slower than float32.
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@functools.cache
def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and faulting its pages in again costs more than a ReLU does."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**27)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)
