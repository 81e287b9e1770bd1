import math

from lightning import Callback


class BestScore(Callback):
    """Logs the highest episode score so far."""

    def __init__(self):
        self.best_score = -math.inf

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_index):
        for result in outputs["results"]:
            for episode in result.episodes:
                self.best_score = max(self.best_score, episode["score"])
        module.log("best_score", self.best_score)

    def state_dict(self):
        return {"best_score": self.best_score}

    def load_state_dict(self, state):
        self.best_score = state["best_score"]
