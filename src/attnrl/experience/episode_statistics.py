"""Episode metrics, accumulated step by step."""

from collections import defaultdict

import numpy as np

from attnrl.envs import StepResult

type Episode = dict[str, float]  # score, length, the env's episode metrics, and a Q-learner's mean_q


class EpisodeStatisticsTracker:
    def __init__(self, env_count: int) -> None:
        self._totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(env_count))

    def record_step(self, step: StepResult, chosen_q_values: np.ndarray | None = None) -> list[Episode]:
        """Accumulate `step`, and return the episodes that are done."""
        self._totals["score"] += step.reward
        self._totals["length"] += 1
        for name, values in step.episode_metrics.items():
            self._totals[name] += values
        if chosen_q_values is not None:
            self._totals["mean_q"] += chosen_q_values
        return [self.end_episode(env_index) for env_index in np.flatnonzero(step.ended).tolist()]

    def end_episode(self, env_index: int) -> Episode:
        episode = {name: float(totals[env_index]) for name, totals in self._totals.items()}
        episode["length"] = int(episode["length"])
        if "mean_q" in episode:
            episode["mean_q"] /= episode["length"]
        for totals in self._totals.values():
            totals[env_index] = 0
        return episode
