from torch import nn

from attnrl.networks import Encoder


class Patches(Encoder):
    def __init__(self, shape, size):
        super().__init__(shape)
        self.embed = nn.Conv2d(shape[0], 32, size, stride=size)

    def forward(self, x):
        return self.embed(x).relu()
