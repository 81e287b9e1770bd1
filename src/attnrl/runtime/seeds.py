"""Independent random streams from one run seed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    TRAINING = 0
    EVALUATION = 1
    CALIBRATION = 2
    WEIGHTS = 3
    REPLAY = 4
    VISUALIZATION = 5


def create_generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


def seed_global_generators(rng: np.random.Generator) -> None:
    """Seed `random` and `numpy.random`, from which a user's code may draw. The stream of `rng` does not advance."""
    python_seed, numpy_seed = rng.spawn(1)[0].integers(2**32, size=2).tolist()
    random.seed(python_seed)
    np.random.seed(numpy_seed)


@contextmanager
def isolate_global_generators(rng: np.random.Generator) -> Iterator[None]:
    """`seed_global_generators`, undone on exit, so that the block does not change what training draws."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    seed_global_generators(rng)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def draw_env_seeds(rng: np.random.Generator, env_count: int, for_evaluation: bool = False) -> list[int]:
    """Evaluation seeds are odd and all others even, so that training never uses an evaluation seed."""
    return (2 * rng.integers(2**30, size=env_count) + for_evaluation).tolist()
