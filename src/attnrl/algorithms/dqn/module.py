"""The Lightning module of DQN, which owns the replay buffer and the target network that its workers share."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from attnrl.algorithms.common.module import AlgorithmModule
from attnrl.algorithms.common.worker import RolloutWorker, WorkerContext
from attnrl.algorithms.dqn.config import DQNConfig
from attnrl.algorithms.dqn.target import TargetParameters
from attnrl.algorithms.dqn.worker import DQNWorker
from attnrl.config.schema import Config
from attnrl.config.topology import get_total_env_count
from attnrl.envs import EnvSpec
from attnrl.experience.replay.buffer import ReplayBuffer
from attnrl.experience.replay.storage import ReplayStorage
from attnrl.networks.build import build_network
from attnrl.storage.run_directory import RunDirectory


class DQNModule(AlgorithmModule):
    def __init__(self, cfg: Config, spec: EnvSpec, create_worker: Callable[..., DQNWorker] = DQNWorker) -> None:
        super().__init__(cfg, spec, create_worker)
        self.algo = cast(DQNConfig, cfg.algo)
        state_size = self.network.core.state_size if self.algo.stored_state else 0
        is_shared = self.process_count > 0
        self.replay = ReplayBuffer(spec, self.algo.replay_size, get_total_env_count(cfg), state_size, is_shared)
        self.target_network = build_network(cfg, spec)
        self.target_parameters = TargetParameters(self.target_network, self.shared_parameters.device)

    def create_worker_factory(self, context: WorkerContext) -> Callable[[], RolloutWorker]:
        return partial(self.create_worker, context, self.replay, self.target_parameters)

    def start_workers(self) -> None:
        if self.process_count:
            self.target_parameters.share_memory()
        super().start_workers()

    def on_new_run(self, run: RunDirectory) -> None:
        super().on_new_run(run)
        self.target_parameters.copy_from(self.shared_parameters)
        self._replay_storage = ReplayStorage(run, self.replay)
        self._replay_storage.clear_buffer()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        self.target_parameters.copy_to_network()
        state = checkpoint["training"]
        state["target"] = {name: tensor.clone() for name, tensor in self.target_network.state_dict().items()}
        if self.algo.prioritised:
            state["priorities"] = self.replay.priorities.clone()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        state = checkpoint["training"]
        self.target_network.load_state_dict(state["target"])
        self.target_parameters.copy_from_network()
        if "priorities" in state:
            self.replay.priorities.copy_(state["priorities"])

    def save_extra_files(self, run: RunDirectory, is_final: bool) -> None:
        if is_final:
            self._replay_storage.save_snapshot()
        else:
            self._replay_storage.save_segment()

    def load_extra_files(self, run: RunDirectory) -> None:
        self._replay_storage = ReplayStorage(run, self.replay)
        self._replay_storage.load_buffer()
