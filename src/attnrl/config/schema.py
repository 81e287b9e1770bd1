"""Every config key, with its type and range. Unless noted, None means that the value is resolved when a run starts."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from omegaconf import MISSING

from attnrl.config.algorithm import AlgorithmConfig
from attnrl.config.constraints import (
    DecayRate,
    NonNegativeFloat,
    NonNegativeInt,
    OneOf,
    PositiveFloat,
    PositiveInt,
    Range,
    UnitIntervalFloat,
)

BUILT_IN_CORES = "none", "lstm", "conv1d_lstm", "gru", "transformer"
DEFAULT_FRAME_SIZE = 84


def _select_by_env(atari_value: object, other_value: object) -> Any:
    return f"${{if_atari:{atari_value},{other_value}}}"


@dataclass(kw_only=True)
class EnvConfig:
    name: str = "custom"
    backend: Annotated[str, OneOf(["ale", "gymnasium", "envpool"])] = "gymnasium"
    id: str = MISSING
    frame_size: Annotated[int, Range(8, 512)] | None = None  # the side of an image; stays None for a small grid
    frame_stack: Annotated[int, Range(1, 1_000)] | None = None  # 4 images, or 1 vector, grid or stack of images
    # The axes of a Gymnasium observation. Here None is a resolved value: see `envs.image_layouts.get_basic_layout`.
    image_layout: Annotated[str, OneOf(["auto", "vector", "HW", "HWC", "CHW", "NHWC", "NCHW"])] | None = "auto"
    options: dict[str, Any] = field(default_factory=dict)  # for `gymnasium.make`
    observation_keys: Any = "auto"  # the entries of a Dict or Tuple to use; None is a resolved value: all of them
    action_masks: bool | None = None  # whether the env's action mask applies; by default, if it has one
    wrappers: list[Any] = field(default_factory=list)  # each with `_target_` and the constructor's arguments
    native_vector: bool = True  # uses a Gymnasium env's own vector implementation, if it has one

    # Atari only
    sticky_actions: UnitIntervalFloat | None = None  # the probability that a full id implies, or 0
    noop_max: NonNegativeInt = 30  # the number of distinct no-op starts
    fire_on_reset: bool = False  # presses FIRE before the no-ops
    frame_skip: PositiveInt = 4
    max_frames: PositiveInt = 108_000  # per episode
    full_action_space: bool = False
    mode: NonNegativeInt | None = None  # None is the ROM's default, here and for `difficulty`
    difficulty: NonNegativeInt | None = None
    crop_top: Annotated[int, Range(0, 90)] = 0  # in screen rows
    crop_bottom: Annotated[int, Range(0, 90)] = 0
    screen_height: Annotated[int, Range(200, 256)] | None = None  # the row count for cropping; None: the ROM's own


@dataclass(kw_only=True)
class ModelConfig:
    name: str = "custom"
    _target_: str | None = None  # the encoder's class
    options: dict[str, Any] = field(default_factory=dict)  # for its constructor
    convolutions: list[list[int]] | None = None  # filters, kernel, stride and padding of each layer
    extractor_depth: PositiveInt | None = None  # the convolutions kept under an attention with a value branch
    memory: str | None = None  # the recurrent core: one of `BUILT_IN_CORES`, or the path of a class
    memory_options: dict[str, Any] = field(default_factory=dict)  # for that class's constructor
    hidden_size: PositiveInt | None = None  # of the recurrent core
    dense_size: PositiveInt | None = None  # of the layer that replaces it in a feed-forward network
    head_sizes: list[PositiveInt] | None = None  # of the layers between the core and the output
    memory_steps: PositiveInt = 16  # the steps that the transformer attends over
    memory_heads: PositiveInt = 4  # and its attention heads
    parameter_count: PositiveInt | None = None  # if set, it determines the core's width
    kernel_size: PositiveInt = 3  # of the convolution over time
    batch_norm: bool = False  # after each layer from the core on
    layer_norm: bool | None = None  # after each hidden layer, over the channels only in a convolution
    centre_inputs: bool = True  # standardizes observations with the statistics of a random policy
    freeze_encoder: bool = False


@dataclass(kw_only=True)
class AttentionConfig:
    """One schema for all variants, so that a sweep over them can set a key that only some read."""

    name: str = "custom"
    _target_: str | None = None  # the attention's class
    options: dict[str, Any] = field(default_factory=dict)  # for its constructor
    memory: bool = True  # False removes the recurrent core
    control: str | None = None  # the variant that a report tests it against; None: itself with `equalize`
    equalize: bool = False  # makes its maps uniform, in training too
    heads: PositiveInt | None = 1  # the number of maps over regions; None is the constructor's default

    # vam, fam, dam, uniform
    score_width: PositiveInt = 64  # the hidden size of the score function
    weight_floor: UnitIntervalFloat = 0.5  # the fraction of each map's mass that is uniform
    rescale_channels: bool = True  # so that uniform channel weights are 1
    pooling_width: PositiveInt = 24  # position embeddings per region
    rescale_regions: bool = True  # so that uniform region weights are 1
    position_code: bool = True  # False removes the position embeddings
    layer_norm: bool = False  # on the pooled vector

    # branch, mask
    value_channels: list[PositiveInt] = field(default_factory=lambda: [32, 32])
    policy_channels: PositiveInt = 32
    squash: bool = False  # applies a sigmoid to the value map


@dataclass(kw_only=True)
class OptimizerConfig:
    name: str = MISSING  # selects the class, unless `_target_` is set
    _target_: str | None = None  # any subclass of `torch.optim.Optimizer`
    options: dict[str, Any] = field(default_factory=dict)  # for its constructor

    # Each is passed to a constructor that has a parameter of its name.
    lr: PositiveFloat = MISSING
    eps: PositiveFloat = MISSING
    betas: list[DecayRate] = field(default_factory=lambda: [0.9, 0.99])
    alpha: DecayRate = 0.99  # RMSprop's
    weight_decay: NonNegativeFloat = 0.0

    # For the encoder's convolutions under `optimizer=muon`.
    muon_scale: PositiveFloat = 0.6  # the root mean square of a step, in multiples of `lr`
    muon_momentum: DecayRate = 0.5

    # The learning rate schedule, in environment steps.
    schedule: Annotated[str, OneOf(["linear", "cosine", "exponential", "constant"])] = "linear"
    warmup_steps: NonNegativeInt = 0
    decay_steps: PositiveInt | None = None  # None keeps the learning rate constant
    final_lr_share: UnitIntervalFloat = 0.1  # the fraction of `lr` from `decay_steps` on


@dataclass(kw_only=True)
class EvalConfig:
    episodes: Annotated[int, Range(1, 1_000_000)] = 30  # result.json lists each episode
    max_steps: PositiveInt = 27_000  # per episode
    epsilon: UnitIntervalFloat = 0.01  # for Q-learners
    seed: NonNegativeInt = 0
    every_steps: PositiveInt | None = None  # the interval between evaluations during training; None: only at the end
    round_steps: PositiveInt | None = None  # if set, `rounds` of this many steps replace `episodes`
    rounds: Annotated[int, Range(1, 100)] = 3  # each has its own environment
    std_last: PositiveInt | None = None  # if set, `std` covers only this many last episodes of each round


@dataclass(kw_only=True)
class CheckpointConfig:
    every_seconds: PositiveFloat = 60.0
    keep_every_steps: PositiveInt | None = None  # the interval between snapshots; None keeps none


@dataclass(kw_only=True)
class LoggerConfig:
    name: str = MISSING  # selects the logger, unless `_target_` is set
    _target_: str | None = None  # any subclass of `lightning.pytorch.loggers.Logger`
    options: dict[str, Any] = field(default_factory=dict)  # for its constructor
    mode: Annotated[str, OneOf(["offline", "online", "disabled"])] | None = None  # WANDB_MODE, or offline
    project: str | None = None  # WANDB_PROJECT, or attnrl
    entity: str | None = None
    tags: list[str] = field(default_factory=list)
    notes: str | None = None
    log_video: bool = True  # of the trained agent's attention
    log_checkpoint: bool = False  # the final one, as an artifact
    every_steps: PositiveInt = field(default=_select_by_env(5_000, 1_000))
    picture_every_steps: PositiveInt | None = field(default=_select_by_env(100_000, 25_000))  # None: no images


@dataclass(kw_only=True)
class TrainerConfig:
    device: Annotated[str, OneOf(["auto", "cpu", "gpu"])] = MISSING
    cores: PositiveInt | None = None
    worker_timeout_seconds: PositiveFloat = 120.0
    cuda_graphs: bool = True
    max_time: Any = None  # as in Lightning: DD:HH:MM:SS, or the arguments of `timedelta`; None: no limit
    profiler: Annotated[str, OneOf(["simple", "advanced", "pytorch"])] | None = None  # as in Lightning


@dataclass(kw_only=True)
class Config:
    study: str = MISSING  # names the output directory and the W&B group
    seed: NonNegativeInt = MISSING
    total_steps: PositiveInt = MISSING
    precision: Annotated[str, OneOf(["auto", "bf16", "fp32"])] = MISSING
    init_from: str | None = None  # a run directory or checkpoint with the initial weights; None: random weights
    contrasts: list[str] = field(default_factory=list)  # TREATMENT:CONTROL pairs that a report tests
    env: EnvConfig = field(default_factory=EnvConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    attention: AttentionConfig = field(default_factory=AttentionConfig)
    algo: AlgorithmConfig = MISSING
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    logger: LoggerConfig = field(default_factory=LoggerConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    callbacks: dict[str, Any] = field(default_factory=dict)  # by name: `_target_` and the constructor's arguments
