"""Augmentation of a whole batch of images at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lightning_tpauc.data._batches import Tensors


def try_resampling(device: torch.device) -> Tensor:
    """Do on a device what augmentation needs of it."""
    image = torch.zeros(1, 1, 2, 2, device=device)
    grid = affine_grid(torch.zeros(1, 2, 3, device=device), list(image.shape), align_corners=False)
    return grid_sample(image, grid, mode="nearest", padding_mode="border", align_corners=False)


@dataclass(frozen=True)
class Augmentation:
    """A random flip, shift in pixels and rotation in degrees for each image. Edges are extended outwards."""

    flip: bool = False
    shift: int = 0
    rotation: float = 0.0

    def __post_init__(self) -> None:
        if self.shift < 0 or not 0 <= self.rotation <= 180:
            raise ValueError(
                f"`shift` cannot be negative and `rotation` is 0 to 180, got {self.shift}, {self.rotation}."
            )

    def __call__(self, images: Tensors, random: np.random.Generator) -> Tensors:
        if not (self.flip or self.shift or self.rotation):
            return images
        if not isinstance(images, Tensor):
            raise ValueError("`flip`, `shift` and `rotation` need plain images. Augment a dict's in your data set.")
        if images.ndim != 4:
            raise ValueError(
                f"`flip`, `shift` and `rotation` need images of shape (C, H, W), got {tuple(images.shape[1:])}."
            )
        count, _, height, width = images.shape
        angle = np.radians(random.uniform(-self.rotation, self.rotation, count))
        mirror = random.choice([-1, 1], count) if self.flip else 1
        right, down = random.integers(-self.shift, self.shift + 1, (2, count))
        cos, sin = np.cos(angle), np.sin(angle)
        rows = [
            [mirror * cos, -sin * height / width, 2 * right / width],
            [mirror * sin * width / height, cos, 2 * down / height],
        ]
        transforms = torch.from_numpy(np.array(rows)).permute(2, 0, 1).to(images.dtype).to(images.device)
        grid = affine_grid(transforms, list(images.shape), align_corners=False)
        mode = "bilinear" if self.rotation else "nearest"  # whole pixels are copied exactly
        return grid_sample(images, grid, mode=mode, padding_mode="border", align_corners=False)
