"""CPU time per training step of each attention and recurrent core, relative to `dam` with an LSTM.

python benchmarks/network_cost.py [KEY=VALUE ...]
"""

import sys
import time
from statistics import median, quantiles

from hydra import compose, initialize_config_module

from attnrl.envs.probe import probe_env
from attnrl.networks.size import count_flops, count_parameters
from attnrl.sweeps import composition
from attnrl.training.resolution import resolve_config

BASE_OVERRIDES = "env.id=Breakout algo=a2c algo.envs_per_worker=8 trainer=cpu trainer.cores=1"
VARIANTS = [
    "attention=dam",
    "attention=dam attention.heads=4",
    "attention=vam",
    "attention=vam attention.heads=4",
    "attention=self",
    "attention=query",
    "attention=dam model.memory=gru",
    "attention=dam model.memory=transformer",
]
ROUND_COUNT = 11


def create_module(overrides):
    with initialize_config_module(composition.CONFIG_PACKAGE, version_base="1.3"):
        cfg = resolve_config(composition.to_plain_settings(compose("config", overrides)))
    module = cfg.algo.create_module(cfg, probe_env(cfg.env).spec)
    module.start_workers()
    module.pool.worker(0)  # warm-up
    return module


def measure_step_seconds(module):
    """Return the CPU time per step of one rollout and its update, including the emulator."""
    start_seconds = time.process_time()
    module.pool.worker(0)
    return (time.process_time() - start_seconds) / module.rollout_size


def main():
    composition.register_schemas_and_resolvers()
    modules = [create_module([*BASE_OVERRIDES.split(), *variant.split(), *sys.argv[1:]]) for variant in VARIANTS]
    # The variants alternate, so that a change in the host's load affects all of them.
    rounds = [[measure_step_seconds(module) for module in modules] for _ in range(ROUND_COUNT)]
    print(f"{'variant':<42}{'parameters':>11}{'MFLOP':>7}{'ms/step':>9}{'ratio':>7}  quartiles")
    for index, (variant, module) in enumerate(zip(VARIANTS, modules, strict=True)):
        low, ratio, high = quantiles(seconds[index] / seconds[0] for seconds in rounds)
        print(
            f"{variant:<42}{count_parameters(module.network):>11,}{count_flops(module.network) / 1e6:>7.1f}"
            f"{1e3 * median(seconds[index] for seconds in rounds):>9.2f}{ratio:>7.2f}  {low:.2f} to {high:.2f}"
        )


if __name__ == "__main__":
    main()
