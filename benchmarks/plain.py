"""What a capable user would write in an afternoon, from PyTorch, torchvision, OpenCV and Pillow as they come."""

from itertools import pairwise

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

SIGMA, LEVELS, WORKERS = 25 / 255, 8, 2


def corrupted(image, random):
    """Algorithm 1 on one picture `(height, width, channels)`."""

    def up(coarse, like):
        return cv2.pyrUp(coarse, dstsize=like.shape[1::-1])

    gaussian = [image.squeeze()]
    while len(gaussian) < LEVELS and max(gaussian[-1].shape[:2]) > 1:
        gaussian.append(cv2.pyrDown(gaussian[-1]))
    bands = [fine - up(coarse, fine) for fine, coarse in pairwise(gaussian)] + [gaussian[-1]]
    level = random.integers(len(bands))
    bands[level] = bands[level] + random.standard_normal(bands[level].shape, np.float32) * SIGMA
    result = bands[-1]
    for band in reversed(bands[:-1]):
        result = band + up(result, band)
    return result.reshape(image.shape)


def kornia_corrupted(x):
    """The same for a batch. kornia's pyramid pads to a power of two, and cannot go below four pixels."""
    from kornia.geometry.transform import build_laplacian_pyramid, pyrup

    bands = build_laplacian_pyramid(x, min(LEVELS, (x.shape[-1] - 1).bit_length() - 1))
    levels = torch.randint(len(bands), (len(x),))
    for level, band in enumerate(bands):
        band[levels == level] += SIGMA * torch.randn_like(band[levels == level])
    result = bands[-1]
    for band in reversed(bands[:-1]):
        result = band + pyrup(result)
    return result[..., : x.shape[2], : x.shape[3]]


def basic_network(channels):
    layers = []
    for inputs, width, stride in [(channels, 32, 1), (32, 64, 2), (64, 128, 2), (128, 256, 2)]:
        layers += [nn.Conv2d(inputs, width, 3, stride, 1), nn.ReLU()]
    for inputs, width in [(256, 128), (128, 64), (64, channels)]:
        layers += [nn.ConvTranspose2d(inputs, width, 3, 2, 1, output_padding=1), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def basic_training(images, batch, steps):
    network, random = basic_network(images.shape[1]), np.random.default_rng(0)
    optimiser, pixels = torch.optim.Adam(network.parameters(), 1e-4), images.transpose(0, 2, 3, 1)

    def work():
        for _ in range(steps):
            clean = pixels[random.integers(len(pixels), size=batch)].astype(np.float32) / 255
            noisy = np.stack([corrupted(image, random) for image in clean])
            clean, noisy = (torch.from_numpy(x).permute(0, 3, 1, 2).contiguous() for x in (clean, noisy))
            F.mse_loss(network((noisy - 0.5) * 4), clean).backward()
            optimiser.step()
            optimiser.zero_grad()
        return batch * steps

    return work


def alexnet():
    layers = []
    shapes = [(3, 64, 11, 4, 2), (64, 192, 5, 1, 2), (192, 384, 3, 1, 1), (384, 256, 3, 1, 1), (256, 256, 3, 1, 1)]
    for at, shape in enumerate(shapes):
        layers += [nn.Conv2d(*shape, bias=False), nn.BatchNorm2d(shape[1]), nn.ReLU(), *[nn.MaxPool2d(3, 2)] * (at < 2)]
    ups = [nn.ConvTranspose2d(256, 192, 3, 2), nn.ReLU(), nn.ConvTranspose2d(192, 64, 3, 2), nn.ReLU()]
    return nn.Sequential(*layers), nn.Sequential(*ups, nn.ConvTranspose2d(64, 3, 11, 4))


def views_of(picture):
    """The crop, its warp, that corrupted, and the eight numbers of the homography."""
    random, corners = np.random.default_rng(), np.float32([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    moved = random.uniform(0.8, 1.2) * np.roll(corners, random.integers(4), 0) + random.uniform(-0.25, 0.25, (4, 2))
    target = cv2.getPerspectiveTransform(np.float32(moved), corners).flatten()[:8]
    in_pixels = cv2.getPerspectiveTransform(*(np.float32((points + 1) * 227 / 2) for points in (moved, corners)))
    warped = picture.transform(picture.size, Image.PERSPECTIVE, in_pixels.flatten()[:8].tolist(), Image.BILINEAR)
    views = [np.asarray(view, np.float32) / 255 for view in (picture, warped)]
    return *(view.transpose(2, 0, 1) for view in (*views, corrupted(views[1], random))), np.float32(target)


def alexnet_training(folder, batch, steps):
    (encoder, decoder), head = alexnet(), nn.Linear(2 * 256 * 9, 8)
    optimiser = torch.optim.Adam(nn.ModuleList([encoder, decoder, head]).parameters(), 1e-4)
    crop = [transforms.Resize((256, 256)), transforms.RandomCrop(227), transforms.RandomHorizontalFlip(), views_of]
    pictures = ImageFolder(folder, transforms.Compose(crop))
    loader = _loader(pictures, batch, sampler=RandomSampler(pictures, num_samples=batch * steps))

    def work():
        for (original, warped, noisy, target), _ in loader:
            codes = [encoder((view - 0.5) * 4) for view in (original, noisy)]
            guess = head(torch.cat([F.adaptive_avg_pool2d(code, 3).flatten(1) for code in codes], 1))
            (F.mse_loss(decoder(codes[1]), warped) + 0.1 * F.mse_loss(guess, target)).backward()
            optimiser.step()
            optimiser.zero_grad()
        return batch * steps

    return work


def reading(folder, size):
    pictures = ImageFolder(folder, transforms.Compose([transforms.Resize(size), transforms.ToTensor()]))
    loader = _loader(pictures, min(32, len(pictures) // WORKERS))
    return lambda: sum(len(x) for x, _ in loader)


def _loader(pictures, batch, **options):
    return DataLoader(pictures, batch, num_workers=WORKERS, persistent_workers=True, **options)
