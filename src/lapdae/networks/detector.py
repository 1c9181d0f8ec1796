"""torchvision's FCOS detector on our pyramid. It has one stage and no anchors to tune, so it learns in few steps."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.image_list import ImageList

from lapdae.networks.trunk import TopDown

MOST_BOXES = 1000


class AsItIs(nn.Module):
    """In place of the detector's own resizing and normalising, which our preprocessing has done."""

    def forward(self, images: Tensor, targets: Any) -> tuple[ImageList, Any]:
        return ImageList(images, [tuple(images.shape[2:])] * len(images)), targets

    def postprocess(self, detections: Any, *_: Any) -> Any:
        return detections


class ExactHead(FCOSHead):  # type: ignore[misc]
    """In bfloat16, a corner past 256 pixels would be off by two."""

    def forward(self, maps: list[Tensor]) -> Any:
        with torch.autocast(maps[0].device.type, enabled=False):
            return super().forward([found.float() for found in maps])


def detector(pyramid: TopDown, classes: int) -> nn.Module:
    head = ExactHead(pyramid.out_channels, 1, classes, num_convs=0)  # the pyramid ends in a convolution of its own
    nn.init.ones_(head.regression_head.bbox_reg.bias)  # at zero, the rectifier behind it could pass no gradient
    network = FCOS(
        pyramid,
        classes,
        anchor_generator=AnchorGenerator([(stride,) for stride in pyramid.strides], [(1.0,)] * len(pyramid.strides)),
        head=head,
        score_thresh=0.1,
        nms_thresh=0.5,
        detections_per_img=MOST_BOXES,
        topk_candidates=8 * MOST_BOXES,
    )
    network.transform = AsItIs()
    assert isinstance(network, nn.Module)
    return network
