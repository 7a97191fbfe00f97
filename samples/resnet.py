"""ResNet-18 (He et al. 2016), with the tensor names of timm and torchvision."""

import litenn as nn

# The statistics of ImageNet, by which the published weights expect their input to be scaled.
MEAN, DEVIATION = [[[0.485]], [[0.456]], [[0.406]]], [[[0.229]], [[0.224]], [[0.225]]]


def convolution(in_ch: int, out_ch: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2D(in_ch, out_ch, size, stride, padding=size // 2, use_bias=False)


class Block(nn.Module):
    def __init__(self, in_ch: int, out_ch: int, stride: int = 1) -> None:
        self.conv1, self.bn1 = convolution(in_ch, out_ch, 3, stride), nn.BatchNorm2D(out_ch)
        self.conv2, self.bn2 = convolution(out_ch, out_ch, 3), nn.BatchNorm2D(out_ch)
        shortcut = [convolution(in_ch, out_ch, 1, stride), nn.BatchNorm2D(out_ch)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return nn.relu(self.downsample(x) + self.bn2(self.conv2(nn.relu(self.bn1(self.conv1(x))))))


class ResNet18(nn.Module):
    """Takes RGB images (N, 3, H, W) with values from 0 to 1."""

    def __init__(self) -> None:
        self.conv1, self.bn1 = convolution(3, 64, 7, stride=2), nn.BatchNorm2D(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Dense(512, 1000)

    def features(self, x: nn.Tensor) -> nn.Tensor:
        x = nn.relu(self.bn1(self.conv1((x - nn.tensor(MEAN)) / DEVIATION)))
        x = nn.max_pool2d(x, 3, stride=2, padding=1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3))

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return self.fc(self.features(x))
