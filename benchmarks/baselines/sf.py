"""Trains with Sample Factory on EnvPool until it is interrupted, and prints its progress.

Usage: sf.py ENV_ID [Sample Factory's flags]
"""

import sys
import time
from statistics import fmean

from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.train import make_runner
from sf_examples.envpool.atari.train_envpool_atari import parse_atari_args, register_atari_components

FRAME_SKIP = 4
WINDOW_EPISODE_COUNT = 30


class ProgressObserver(AlgoObserver):
    """Prints after each iteration of the learner."""

    def on_start(self, runner):
        self.start_time = time.perf_counter()

    def on_training_step(self, runner, training_iteration_since_resume):
        scores = runner.policy_avg_stats.get("reward", [[]])[0]
        score = fmean(scores) if len(scores) >= WINDOW_EPISODE_COUNT else "nan"
        steps = runner.env_steps.get(0, 0) // FRAME_SKIP
        print("progress", time.perf_counter() - self.start_time, steps, score, flush=True)


def main(env_id, *flags):
    register_atari_components()
    base_flags = f"--env=atari_{env_id.lower()} --device=cpu --seed=1 --stats_avg={WINDOW_EPISODE_COUNT} --train_dir=."
    total_steps_flag = f"--train_for_env_steps={10_000_000 * FRAME_SKIP}"
    _, runner = make_runner(parse_atari_args([*base_flags.split(), total_steps_flag, *flags]))
    runner.register_observer(ProgressObserver())
    runner.init()
    runner.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
