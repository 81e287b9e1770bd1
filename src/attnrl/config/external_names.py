"""The hyperparameter names of Stable-Baselines3 and CleanRL, with our key for each, as in docs/configuration.md."""

from typing import NamedTuple


class ExternalName(NamedTuple):
    key: str | None  # None: there is no equivalent
    baselines3_names: tuple[str, ...]
    cleanrl_names: tuple[str, ...]
    note: str = ""  # where the value is not simply copied; `code` is in backticks


EXTERNAL_NAMES = (
    ExternalName("total_steps", ("total_timesteps",), ("total_timesteps",)),
    ExternalName("env.id", (), ("env_id",)),
    ExternalName("study", (), ("exp_name",)),
    ExternalName("optimizer.lr", ("learning_rate",), ("learning_rate",)),
    ExternalName(
        "optimizer.decay_steps",
        (),
        ("anneal_lr",),
        "Set it to `total_steps`, with `optimizer.final_lr_share=0`",
    ),
    ExternalName("optimizer.eps", ("rms_prop_eps",), (), "With `optimizer=rmsprop`"),
    ExternalName("algo.gamma", ("gamma",), ("gamma",)),
    ExternalName(
        "algo.max_grad_norm",
        ("max_grad_norm",),
        ("max_grad_norm",),
        "`a2c` and `a3c` sum their loss over time, so for them multiply it by `algo.rollout_steps`",
    ),
    ExternalName(
        "algo.envs_per_worker",
        ("n_envs",),
        ("num_envs",),
        "For `a3c` and `dqn`, each of the `algo.workers` processes has that many",
    ),
    ExternalName(
        "algo.rollout_steps", ("n_steps",), ("num_steps",), "For `dqn`, the n of n-step targets is `algo.n_step`"
    ),
    ExternalName("algo.gae_lambda", ("gae_lambda",), ("gae_lambda",)),
    ExternalName("algo.entropy_weight", ("ent_coef",), ("ent_coef",)),
    ExternalName(
        "algo.value_weight",
        ("vf_coef",),
        ("vf_coef",),
        "Copy Stable-Baselines3's value, and halve CleanRL's, whose value loss has a factor of 1/2",
    ),
    ExternalName("algo.epochs", ("n_epochs",), ("update_epochs",)),
    ExternalName(
        "algo.minibatches",
        ("batch_size",),
        ("num_minibatches",),
        "A count: for PPO's `batch_size`, use `n_envs * n_steps / batch_size`",
    ),
    ExternalName("algo.clip_range", ("clip_range",), ("clip_coef",)),
    ExternalName("algo.batch_size", ("batch_size",), ("batch_size",), "For `dqn` with a feed-forward network"),
    ExternalName("algo.replay_size", ("buffer_size",), ("buffer_size",)),
    ExternalName("algo.learning_starts", ("learning_starts",), ("learning_starts",)),
    ExternalName(
        "algo.steps_per_update",
        ("train_freq", "gradient_steps"),
        ("train_frequency",),
        "It counts the steps of all environments: `n_envs * train_freq / gradient_steps`",
    ),
    ExternalName("algo.target_every_steps", ("target_update_interval",), ("target_network_frequency",)),
    ExternalName("algo.epsilon_start", ("exploration_initial_eps",), ("start_e",)),
    ExternalName("algo.epsilon_end", ("exploration_final_eps",), ("end_e",)),
    ExternalName(
        "algo.epsilon_steps",
        ("exploration_fraction",),
        ("exploration_fraction",),
        "In steps: multiply the fraction by `total_steps`",
    ),
    ExternalName("trainer.device", ("device",), ("cuda",), "`cpu`, `gpu` or `auto`"),
    ExternalName("logger.mode", (), ("track",), "`online` sends metrics during training"),
    ExternalName("logger.project", (), ("wandb_project_name",)),
    ExternalName("logger.entity", (), ("wandb_entity",)),
    ExternalName("logger.log_video", (), ("capture_video",)),
    ExternalName(
        None,
        ("normalize_advantage",),
        ("norm_adv",),
        "`ppo` always normalizes advantages, once per rollout, and `a2c` never does",
    ),
    ExternalName(None, ("clip_range_vf",), ("clip_vloss",), "The value loss is not clipped"),
    ExternalName(None, ("target_kl",), ("target_kl",), "`ppo` always runs all `algo.epochs`"),
    ExternalName(None, ("tau",), (), "The target network is copied, as with `tau=1`"),
)


def suggest_equivalent_key(key: str) -> str:
    """Return a hint that begins with a space if the last part of `key` is an external name, and otherwise ''."""
    name = key.rpartition(".")[2].replace("-", "_")
    entries = [entry for entry in EXTERNAL_NAMES if name in entry.baselines3_names + entry.cleanrl_names]
    hint = ""
    for entry in entries:
        if entry.key == key:  # another algorithm's key, which is no remedy
            continue
        hint += f" {'Or did' if hint else 'Did'} you mean {entry.key}?" if entry.key else " It has no equivalent."
        if entry.note:
            hint += f" {entry.note.replace('`', '')}."
    return hint
