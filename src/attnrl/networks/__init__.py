"""The network pipeline: encoder, attention, recurrent core and head. It does not depend on training."""

from attnrl.networks.attention.base import Attended, Attention, Maps, NoAttention
from attnrl.networks.attention.branches import BranchAttention, MaskAttention
from attnrl.networks.attention.query import QueryAttention
from attnrl.networks.attention.relational import SelfAttention
from attnrl.networks.attention.soft import (
    ChannelAttention,
    DoubleAttention,
    RegionAttention,
    UniformAttention,
)
from attnrl.networks.cores import RecurrentCore
from attnrl.networks.encoders import ConvEncoder, Encoder, VectorEncoder
from attnrl.networks.network import Network, NetworkOutput

__all__ = [
    "Attended",
    "Attention",
    "BranchAttention",
    "ChannelAttention",
    "ConvEncoder",
    "DoubleAttention",
    "Encoder",
    "Maps",
    "MaskAttention",
    "Network",
    "NetworkOutput",
    "NoAttention",
    "QueryAttention",
    "RecurrentCore",
    "RegionAttention",
    "SelfAttention",
    "UniformAttention",
    "VectorEncoder",
]
