"""One vector env interface over ALE, Gymnasium and EnvPool."""

from collections.abc import Sequence
from functools import partial

from attnrl.config.schema import EnvConfig
from attnrl.envs.atari import AleVectorEnv, SequentialAtariEnv
from attnrl.envs.env_pool import EnvPoolEnv, EnvPoolVectorEnv
from attnrl.envs.frame_pipeline import FramePipeline
from attnrl.envs.frame_wrappers import Distractors, Flicker, FrameWrapper
from attnrl.envs.gym import SequentialVectorEnv
from attnrl.envs.native import NativeVectorEnv, create_native_env
from attnrl.envs.parallel import EnvFactory, ParallelVectorEnv
from attnrl.envs.registry import create_gymnasium_env
from attnrl.envs.spec import EnvSpec
from attnrl.envs.vector_env import StepResult, VectorEnv
from attnrl.envs.wrappers import import_wrappers

__all__ = ["Distractors", "EnvSpec", "Flicker", "FrameWrapper", "StepResult", "VectorEnv", "make_vector_env"]


def make_vector_env(cfg: EnvConfig, seeds: Sequence[int], thread_count: int = 1, render: bool = False) -> VectorEnv:
    """Return one env per seed, already reset, on up to `thread_count` cores. Set `render` to call `render()`."""
    env_wrappers, frame_wrappers = import_wrappers(cfg)
    envs = None if env_wrappers else _create_batched_envs(cfg, seeds, thread_count, render)
    if envs is None:
        create_envs = _get_sequential_factory(cfg, render)
        is_parallel = min(thread_count, len(seeds)) > 1 and not render
        envs = ParallelVectorEnv(create_envs, seeds, thread_count) if is_parallel else create_envs(seeds)
    if not frame_wrappers and envs.observations.shape[1:] == envs.spec.shape:
        return envs
    return FramePipeline(envs, [create_wrapper(envs.spec, len(seeds)) for create_wrapper in frame_wrappers], seeds)


def _create_batched_envs(cfg: EnvConfig, seeds: Sequence[int], thread_count: int, render: bool) -> VectorEnv | None:
    """Return None if the back end has no batched implementation of `cfg`."""
    if cfg.backend == "ale":
        return AleVectorEnv(cfg, seeds, thread_count, render) if cfg.mode is cfg.difficulty is None else None
    if cfg.backend == "envpool":
        return EnvPoolVectorEnv(cfg, seeds, thread_count)
    native_env = create_native_env(cfg, len(seeds)) if cfg.native_vector else None
    return None if native_env is None else NativeVectorEnv(cfg, seeds, native_env)


def _get_sequential_factory(cfg: EnvConfig, render: bool) -> EnvFactory:
    if cfg.backend == "ale":
        return partial(SequentialAtariEnv, cfg, render=render)
    create_env = partial(EnvPoolEnv, cfg) if cfg.backend == "envpool" else partial(create_gymnasium_env, cfg)
    return partial(SequentialVectorEnv, cfg, create_env=create_env)
