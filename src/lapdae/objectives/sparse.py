"""What one stage of the stack minimises: a tied, winner-take-all denoising autoencoder on whitened patches."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from lapdae.ops.products import linear


class WinnersTakeAll(nn.Module):
    def __init__(self, filters: Tensor, winners: int) -> None:
        super().__init__()
        self.winners = min(winners, len(filters))
        self.filters = nn.Parameter(filters)  # (filters, components)
        self.gain = nn.Parameter(filters.new_tensor(self.winners**-0.5))

    def forward(self, patches: Tensor, generator: Generator) -> dict[str, Tensor]:
        clean, corrupted = patches.unbind(1)  # each (batch, components)
        filters = F.normalize(self.filters, dim=1)
        with torch.no_grad():
            chosen = linear(corrupted, filters).abs_().topk(self.winners, sorted=False).indices
        # Only the winners have gradients, so the backward pass needs no product with all the filters.
        winners = F.embedding(chosen, filters)  # (batch, winners, components)
        code = (winners * corrupted[:, None]).sum(2, keepdim=True)
        error = (self.gain * (code * winners).sum(1) - clean).square().sum(1).mean()
        return {
            "loss": error,
            "error": error,
            "copy_error": (corrupted - clean).square().sum(1).mean(),
            "mean_error": (clean - clean.mean(0)).square().sum(1).mean(),
        }
