"""A small U-Net with group norms and SiLU, as in diffusion models, and both kinds of upsampling."""

import torch
from torch import Tensor, nn


def _stage(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]
    return nn.Sequential(*layers)


def unet() -> nn.Module:
    deepest = Level(64, 128, _stage(128, 256), nn.ConvTranspose2d(256, 128, 2, 2))
    middle = Level(32, 64, deepest, nn.ConvTranspose2d(128, 64, 4, 2, 1))
    bilinear = nn.Sequential(nn.Conv2d(64, 32, 1), nn.Upsample(scale_factor=2, mode="bilinear"))
    return nn.Sequential(Level(3, 32, middle, bilinear), nn.Conv2d(32, 2, 1))


class Level(nn.Module):
    """Runs `inner` at half the resolution, and joins its upsampled result to its input."""

    def __init__(self, inputs: int, width: int, inner: nn.Module, upsample: nn.Module) -> None:
        super().__init__()
        self.down = _stage(inputs, width)
        self.inner = nn.Sequential(nn.MaxPool2d(2), inner, upsample)
        self.up = _stage(2 * width, width)

    def forward(self, image: Tensor) -> Tensor:
        skipped = self.down(image)
        return self.up(torch.cat([skipped, self.inner(skipped)], 1))
