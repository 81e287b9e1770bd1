from attnrl.algorithms.common.losses import add_value_and_entropy_losses
from attnrl.algorithms.common.module import AlgorithmModule
from attnrl.algorithms.ppo.config import PPOConfig
from attnrl.algorithms.ppo.worker import PPOWorker


class AWRWorker(PPOWorker):
    """Advantage-weighted regression (Peng et al. 2019), on PPO's rollouts and advantages."""

    def compute_loss(self, output, batch):
        weights = (batch["advantages"] / self.algo.options["temperature"]).exp().clamp(max=20)
        distribution = self.network.distribution
        policy_loss = -(weights * distribution.compute_log_probabilities(output.logits, batch["actions"])).mean()
        entropies = distribution.compute_entropy(output.logits)
        loss, terms = add_value_and_entropy_losses(
            policy_loss, entropies, output.value, batch["returns"], self.algo.value_weight, self.algo.entropy_weight
        )
        return loss, terms | {"mean_weight": weights.mean()}


class AWRConfig(PPOConfig):
    def create_module(self, cfg, spec):
        return AlgorithmModule(cfg, spec, AWRWorker)
