"""Steps per second of attnrl and the baselines."""

from contextlib import closing
from functools import partial
from statistics import median
from typing import NamedTuple

from attnrl.runtime.hardware import get_cpu_count
from timing.baselines import BASELINES, filter_installable_baselines, train_baseline
from timing.processes import train_attnrl
from timing.upper_bound import measure_upper_bound

WARMUP_STEPS = 1100
TRIAL_SECONDS = 5
ONE_EPOCH_FLAGS = "--num_epochs=1 --rollout=16 --num_batches_per_epoch=1"
PPO_WORKER_OVERRIDES = "", " algo.asynchronous=true"  # each of its workers has the same batch size and epochs
VANILLA_DQN = "algo=dqn attention=ff algo.double=false algo.n_step=1 algo.learning_starts=1000"


class Case(NamedTuple):
    variants: list[str]  # attnrl's overrides
    baseline_layouts: dict[str, list[str]]  # by script: its candidate arguments, of which the fastest is used
    env_id: str | None = None  # None: the Atari game of --env-id


def get_sb3_layouts(algorithm, env_counts, encoder="nature"):
    layouts = [f"{algorithm} dummy {env_counts[0]}", *(f"{algorithm} subprocess {count}" for count in env_counts)]
    if algorithm == "a2c":
        layouts.append(f"a2c_20 subprocess {env_counts[0]}")
    return [f"{layout} {encoder}" for layout in layouts]


SAMPLE_FACTORY_LAYOUTS = [
    f"--num_workers=1 --env_agents=16 {ONE_EPOCH_FLAGS}",
    f"--num_workers={get_cpu_count()} --env_agents=16 {ONE_EPOCH_FLAGS}",
    f"--num_workers=1 --env_agents=16 --serial_mode=True --async_rl=False {ONE_EPOCH_FLAGS}",
]
CASES = {
    "a3c": Case(
        [
            "attention=ff",
            "attention=ff precision=fp32",
            "attention=uniform",
            "attention=dam",
            *(f"attention={attention} algo.envs_per_worker=16" for attention in ("ff", "uniform", "dam")),
        ],
        {"sb3": get_sb3_layouts("a2c", [16, 32]), "sf": SAMPLE_FACTORY_LAYOUTS},
    ),
    "paper": Case(["attention=dam model=dam_cnn"], {"sb3": get_sb3_layouts("a2c", [16], encoder="dam_cnn")}),
    "ppo": Case(["algo=ppo algo.epochs=3 attention=ff"], {"sb3": get_sb3_layouts("ppo", [16])}),
    "dqn": Case([VANILLA_DQN], {"sb3": get_sb3_layouts("dqn", [16])}),
    "minigrid": Case(
        [
            *(
                f"{env} algo=ppo attention=ff{workers}"
                for workers in PPO_WORKER_OVERRIDES
                for env in ("env=gym", "env=envpool env.id=MiniGrid-DoorKey-5x5-v0")
            ),
            "env=gym algo=ppo",
        ],
        {"sb3": get_sb3_layouts("ppo", [16], encoder="grid")},
        "minigrid:MiniGrid-DoorKey-5x5-v0",
    ),
    "pendulum": Case(
        [f"env={env} algo=ppo{workers}" for workers in PPO_WORKER_OVERRIDES for env in ("gym", "envpool")],
        {"sb3": get_sb3_layouts("ppo", [16], encoder="mlp")},
        "Pendulum-v1",
    ),
}


def compare_throughput(case, options):
    """The timings are interleaved, so that drift in the hardware's speed affects all runs equally."""
    env_id = case.env_id or options.env_id
    baseline_trainers = {}
    for script in filter_installable_baselines(case.baseline_layouts):
        fastest_layout = max(
            case.baseline_layouts[script],
            key=lambda layout: measure_throughput(train_baseline(script, layout, env_id), TRIAL_SECONDS),
        )
        baseline_trainers[BASELINES[script].name] = partial(train_baseline, script, fastest_layout, env_id)
        print(f"{BASELINES[script].name} is fastest with: {fastest_layout}", flush=True)
    trainers = baseline_trainers | {
        variant: partial(train_attnrl, f"{variant} trainer=cpu", env_id) for variant in case.variants
    }
    rates = {name: [] for name in trainers}
    for _ in range(options.rounds):
        for name, train in trainers.items():
            rates[name].append(measure_throughput(train(), options.seconds))
    for name, samples in rates.items():
        rate = median(samples)
        notes = []
        if name in case.variants:
            notes += [f"{rate / median(rates[baseline]):.2f}× {baseline}" for baseline in baseline_trainers]
            # The bound assumes one forward and backward pass per step, in the default precision.
            if "algo=" not in name and "fp32" not in name:
                notes.append(_format_fraction_of_bound(rate, name, env_id))
        rate_range = f"{min(samples):,.0f} to {max(samples):,.0f}"
        print(f"{rate:7,.0f} steps/s ({rate_range})  {name}  {'; '.join(notes)}", flush=True)


def _format_fraction_of_bound(rate, overrides, env_id):
    bound = measure_upper_bound(overrides, env_id)
    return f"{rate / bound.steps_per_second:.0%} of the upper bound of {bound.steps_per_second:,.0f} ({bound})"


def measure_scaling(options):
    cpu_count = get_cpu_count()
    rates = {}
    for worker_count in sorted({min(2**power, cpu_count) for power in range(cpu_count.bit_length() + 1)}):
        overrides = f"algo.workers={worker_count} trainer.cores={worker_count}"
        rate = rates[worker_count] = median(
            measure_throughput(train_attnrl(overrides, options.env_id), options.seconds) for _ in range(options.rounds)
        )
        efficiency = rate / worker_count / rates[1]
        print(f"{rate:7,.0f} steps/s  algo.workers={worker_count}  {efficiency:.0%} efficiency", flush=True)


def measure_throughput(progress_stream, seconds):
    """Return the steps per second over `seconds` of training after the warm-up, and close `progress_stream`."""
    with closing(progress_stream):
        start = next(progress for progress in progress_stream if progress.steps >= WARMUP_STEPS)
        end = next(progress for progress in progress_stream if progress.seconds >= start.seconds + seconds)
    return (end.steps - start.steps) / (end.seconds - start.seconds)
