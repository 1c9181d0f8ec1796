"""The alternatives. Each gets lapdae's linear probe on the pooled maps of all its stages."""

import time

import timm
import torch
import torch.nn.functional as F
import torchvision
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms.simclr_transform import SimCLRTransform
from PIL import Image
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor

from benchmarks.sets import in_memory, splits
from lapdae.evaluation.ridge import fit_ridge
from lapdae.evaluation.splits import classes_in_turn
from lapdae.networks.heads import unordered
from lapdae.networks.layers import channels_last, placed
from lapdae.ops.windows import random_zoom
from lapdae.training.hardware import Hardware, detect
from lapdae.training.loop import Schedule, Trainer
from lapdae.training.randomness import Shuffler

CPU = torch.device("cpu")
FEW_LABELS = 1000


def normalised(x):
    """0 to 1 becomes ImageNet's standard scores, which both lightly and timm expect."""
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return channels_last((x - mean) / spread)


@torch.no_grad()
def probed(name, method, maps_of, pretrain_seconds, *, grid=2, mirror=False):
    """Rows for all labels and, on CIFAR-10, for a few."""

    def features(x):
        with Hardware(CPU, detect().bfloat16).autocast():
            maps = maps_of(normalised(x / 255))
        return torch.cat([F.adaptive_avg_pool2d(m.float(), min(grid, m.shape[-1])).flatten(1) for m in maps], 1)

    def rows_of(x):
        return torch.cat(
            [unordered([features(v) for v in (part, part.flip(-1))[: 1 + mirror]]) for part in x.split(64)]
        )

    start = time.perf_counter()
    (x, y), (unseen, truth) = map(in_memory, splits(name))
    train_rows, test_rows = rows_of(x), rows_of(unseen)

    def row(chosen, timed):
        head = fit_ridge(train_rows[chosen], y[chosen], int(y.max()) + 1)
        return {
            "set": name,
            "method": method,
            "labels": len(y[chosen]),
            "accuracy": float((head(test_rows).argmax(1) == truth).float().mean()),
            "features": train_rows.shape[1],
            "pretrain_seconds": pretrain_seconds,
            "probe_seconds": time.perf_counter() - start if timed else None,
        }

    few = classes_in_turn(range(len(y)), y.tolist())[:FEW_LABELS]
    return [row(slice(None), timed=True), *([row(few, timed=False)] if name == "cifar10" else [])]


class _Views(torch.utils.data.Dataset):
    def __init__(self, images):
        self.images, self.transform = images.permute(0, 2, 3, 1).numpy(), SimCLRTransform(32, gaussian_blur=0.0)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index]))


def lightly_epoch():
    """One epoch with the settings of lightly's SimCLR example. Its time is the unit, the peer epoch."""
    torch.manual_seed(0)
    resnet = torchvision.models.resnet18()
    resnet.fc = SimCLRProjectionHead(512, 512, 128)
    views = _Views(in_memory("cifar10:train")[0])
    loader = torch.utils.data.DataLoader(views, 256, shuffle=True, drop_last=True, num_workers=2)
    contrast, optimiser = NTXentLoss(), torch.optim.SGD(resnet.parameters(), lr=0.06)
    start = time.perf_counter()
    for first, second in loader:
        contrast(resnet(first), resnet(second)).backward()
        optimiser.step()
        optimiser.zero_grad()
    seconds = time.perf_counter() - start
    stages = placed(create_feature_extractor(resnet.eval(), [f"layer{number}" for number in (1, 2, 3, 4)]), CPU)
    return probed("cifar10", "lightly SimCLR, one epoch", lambda x: stages(x).values(), seconds, grid=4, mirror=True)


class _SmallSimCLR(nn.Module):
    """What suits short runs: the basic network with batch norm, on 16-pixel views augmented by the batch."""

    def __init__(self):
        super().__init__()
        shapes = [(3, 32, 1), (32, 64, 2), (64, 128, 2), (128, 256, 2)]
        self.stages = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(inputs, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True))
                for inputs, width, stride in shapes
            )
        )
        self.head, self.contrast = SimCLRProjectionHead(256, 256, 128), NTXentLoss(0.2)

    def maps(self, x):
        return [x := stage(x) for stage in self.stages]

    def view(self, x, generator):
        flip, grey, brightness, contrast, saturation = torch.rand((5, len(x), 1, 1, 1), generator=generator)
        x = F.interpolate(random_zoom(x, 0.35, generator), 16, mode="bilinear")
        x = torch.where(flip < 0.5, x.flip(-1), x)
        x = torch.lerp(x.mean(1, keepdim=True), x, (grey > 0.2) * (0.6 + 0.8 * saturation))
        x = torch.lerp(x.mean((1, 2, 3), keepdim=True), x, 0.6 + 0.8 * contrast) * (0.6 + 0.8 * brightness)
        return normalised(x.clamp(0, 1))

    def forward(self, x, generator):
        both = self.head(self.stages(self.view(x.repeat(2, 1, 1, 1), generator)).mean((2, 3)))
        return {"loss": self.contrast(*both.float().chunk(2))}


def tuned_simclr(seconds):
    """SimCLR on lapdae's own loop: channels-last, bfloat16 where native, fused Adam, the same allocator settings."""
    torch.manual_seed(0)
    images, model = in_memory("cifar10:train")[0], placed(_SmallSimCLR(), CPU)
    rows, start = Shuffler(len(images), 256, 0), time.perf_counter()
    schedule = Schedule(3e-3, 0, deadline=start + seconds)
    Trainer(Hardware(CPU, detect().bfloat16), 0).train(
        "SimCLR", model, lambda step, _: images[rows(step)] / 255, schedule
    )
    spent = time.perf_counter() - start
    return probed("cifar10", f"tuned SimCLR, {seconds} s", model.eval().maps, spent, grid=4, mirror=True)


def imagenet_resnet(name, side):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, out_indices=(1, 2, 3, 4))
    model = placed(model.eval(), CPU)
    method = f"ImageNet ResNet-18, {side} px"
    return probed(name, method, lambda x: model(F.interpolate(x, side, mode="bicubic")), 0)
