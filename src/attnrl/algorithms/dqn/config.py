"""The keys of `algo=dqn`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from omegaconf import MISSING

from attnrl.config.algorithm import AlgorithmConfig, MemoryDemand
from attnrl.config.constraints import NonNegativeInt, PositiveFloat, PositiveInt, UnitIntervalFloat
from attnrl.config.topology import get_process_count, get_total_env_count
from attnrl.errors import UserError

if TYPE_CHECKING:
    from attnrl.algorithms.common.module import AlgorithmModule
    from attnrl.config.schema import Config
    from attnrl.envs import EnvSpec
    from attnrl.networks import Network


@dataclass(kw_only=True)
class DQNConfig(AlgorithmConfig):
    double: bool = MISSING  # the online network selects the bootstrap action
    duelling: bool = MISSING  # Q is a state value plus centered advantages
    n_step: PositiveInt = MISSING  # the rewards in each target
    huber: bool = MISSING  # instead of the squared error
    prioritised: bool = MISSING  # samples in proportion to the TD error
    priority_exponent: UnitIntervalFloat = 0.6
    importance_exponent: UnitIntervalFloat = 0.6
    replay_size: PositiveInt = MISSING  # in steps, as are the next three
    learning_starts: NonNegativeInt = MISSING
    steps_per_update: PositiveFloat = MISSING
    target_every_steps: PositiveInt = MISSING
    epsilon_start: UnitIntervalFloat = MISSING  # the probability of a random action at the first step
    epsilon_end: UnitIntervalFloat = MISSING  # and from `epsilon_steps` on
    epsilon_steps: PositiveInt = MISSING
    batch_size: PositiveInt = MISSING  # transitions per update of a feed-forward network
    sequences: PositiveInt = MISSING  # per update of a recurrent network
    sequence_length: PositiveInt = MISSING
    random_length: bool = MISSING  # draws each batch's length up to `sequence_length`
    stored_state: bool = MISSING  # a sequence starts from the recorded recurrent state, instead of zeros
    burn_in: NonNegativeInt = MISSING  # steps before each sequence that only update the recurrent state
    carry_state: bool = True  # if False, the agent acts from the current observation alone

    supports_batch_norm = True
    learns_q_values = True
    metric_names = "mean_q", "epsilon"

    @property
    def has_value_head(self) -> bool:
        return self.duelling

    @property
    def keeps_recurrent_state(self) -> bool:
        return self.carry_state

    def create_module(self, cfg: Config, spec: EnvSpec) -> AlgorithmModule:
        from attnrl.algorithms.dqn.module import DQNModule

        return DQNModule(cfg, spec)

    def resolve_defaults(self, cfg: Config, spec: EnvSpec) -> None:
        if self.workers is None and self.prioritised:  # each worker would keep its own priorities
            self.workers = 0
        super().resolve_defaults(cfg, spec)

    def validate_config(self, cfg: Config, network: Network) -> None:
        from attnrl.algorithms.dqn.sampler import SampleWindow
        from attnrl.experience.replay.buffer import get_rows_per_stream
        from attnrl.networks.layers import has_batch_norm

        if has_batch_norm(network) and (self.sequences if network.is_recurrent else self.batch_size) < 2:
            raise UserError("model.batch_norm needs algo.batch_size and algo.sequences of at least 2.")
        window = SampleWindow.from_config(self, network.is_recurrent, network.normalizer.spec.frame_stack)
        if window.length < window.stride:
            raise UserError(
                f"algo.sequence_length={window.length} would skip steps, as states are stored every {window.stride}. "
                "Increase it, or set algo.stored_state=false."
            )
        env_count = get_total_env_count(cfg)
        if get_rows_per_stream(self.replay_size, env_count) < window.min_row_count:
            raise UserError(
                f"algo.replay_size={self.replay_size} is too small for {env_count} environments. "
                f"Use at least {window.min_row_count * env_count}."
            )

    def get_warnings(self, cfg: Config) -> Iterator[str]:
        if cfg.total_steps <= min(self.learning_starts, self.replay_size):
            yield (
                f"DQN learns only after algo.learning_starts={self.learning_starts} steps, "
                f"and total_steps={cfg.total_steps} does not exceed that."
            )

    def estimate_memory_demands(self, cfg: Config, network: Network) -> list[MemoryDemand]:
        from attnrl.experience.replay.buffer import get_replay_bytes

        state_size = network.core.state_size if self.stored_state else 0
        replay_bytes = get_replay_bytes(network.normalizer.spec, self.replay_size, get_total_env_count(cfg), state_size)
        batch_keys = f"algo.batch_size={self.batch_size}"
        batch_steps = self.batch_size
        if network.is_recurrent:
            batch_keys = f"algo.sequences={self.sequences} with algo.sequence_length={self.sequence_length}"
            batch_steps = self.sequences * (self.burn_in + self.sequence_length)
        batch_bytes = max(get_process_count(cfg), 1) * batch_steps * network.estimate_activation_bytes()
        target_bytes = sum(parameter.nbytes for parameter in network.parameters())
        return [
            MemoryDemand(f"algo.replay_size={self.replay_size}", replay_bytes + target_bytes, is_shared=True),
            MemoryDemand(batch_keys, batch_bytes, is_shared=False),
        ]

    def get_due_updates(self, env_steps: int, step_count: int) -> Iterator[bool]:
        """For each update in the `step_count` steps after `env_steps`, yield whether the target is synced after it."""
        period = self.steps_per_update
        target_period = self.target_every_steps
        for update_index in range(int(env_steps / period), int((env_steps + step_count) / period)):
            yield (update_index + 1) * period // target_period > update_index * period // target_period
