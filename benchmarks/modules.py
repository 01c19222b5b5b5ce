"""Medium models as PyTorch modules, with random weights. They are the textbook architectures."""

from itertools import pairwise

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, main: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.main, self.shortcut = main, shortcut or nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.main(x) + self.shortcut(x)


class MeanOverTokens(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(1)


class LastStep(nn.Module):
    def forward(self, from_lstm: tuple[torch.Tensor, object]) -> torch.Tensor:
        return from_lstm[0][:, -1]


def _convolution(channels: int, filters: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight)  # so that the values do not die away with depth
    return nn.Sequential(layer, nn.BatchNorm2d(filters))


def _classifier(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]


def resnet18() -> nn.Module:
    layers = [_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for before, after in pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        stride = after // before
        main = nn.Sequential(_convolution(before, after, 3, stride), nn.ReLU(), _convolution(after, after, 3))
        layers += [Residual(main, _convolution(before, after, 1, stride) if stride > 1 else None), nn.ReLU()]
    return nn.Sequential(*layers, *_classifier(512))


def mobilenet_v2() -> nn.Module:
    layers, before = [_convolution(3, 32, 3, 2), nn.ReLU6()], 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for after, blocks, first_stride in stages:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = before if after == 16 else 6 * before
            expand = [_convolution(before, wide, 1), nn.ReLU6()] if wide > before else []
            depthwise = [_convolution(wide, wide, 3, stride, groups=wide), nn.ReLU6()]
            main = nn.Sequential(*expand, *depthwise, _convolution(wide, after, 1))
            layers.append(Residual(main) if before == after else main)
            before = after
    return nn.Sequential(*layers, _convolution(320, 1280, 1), nn.ReLU6(), *_classifier(1280))


def encoder(layers: int, width: int) -> nn.Module:
    def layer() -> nn.Module:
        return nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)

    return nn.Sequential(*(layer() for _ in range(layers)))


def mnist_cnn() -> nn.Module:
    stages = [
        nn.Sequential(nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        for before, after in ((1, 32), (32, 64))
    ]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(64 * 7 * 7, 10))


def lstm_classifier() -> nn.Module:
    return nn.Sequential(nn.LSTM(16, 128, batch_first=True), LastStep(), nn.Linear(128, 10))


def encoder_classifier() -> nn.Module:
    return nn.Sequential(encoder(2, 128), MeanOverTokens(), nn.Linear(128, 10))


def wide_mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
