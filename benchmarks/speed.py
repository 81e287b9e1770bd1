"""Times attnrl and the baselines sequentially, on the same Atari game and network. Run it on an idle host.

Each baseline is installed into its own virtual environment; Sample Factory's needs python3.11 on the PATH.
For a GPU, see gpu.py.
"""

import argparse
import signal
from functools import partial

from timing.commands import time_commands
from timing.throughput import CASES, compare_throughput, measure_scaling
from timing.time_to_score import compare_time_to_score

from attnrl.runtime import hardware


def main():
    benchmarks = {name: partial(compare_throughput, case) for name, case in CASES.items()}
    benchmarks |= {"scaling": measure_scaling, "commands": time_commands, "pong": compare_time_to_score}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks)
    parser.add_argument("--env-id", default="Breakout", help="for steps per second (default: Breakout)")
    parser.add_argument("--seconds", type=float, default=8, help="of each timing (default: 8)")
    parser.add_argument("--rounds", type=int, default=3, help="timings of which the median is taken (default: 3)")
    parser.add_argument("--overrides", nargs="+", default=[], metavar="KEY=VALUE", help="for attnrl's runs on Pong")
    options = parser.parse_args()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # so that no child process keeps training
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(signal_number, signal.default_int_handler)
    print(hardware.describe_hardware())
    for name in options.only:
        print(f"\n{name}", flush=True)
        benchmarks[name](options)


if __name__ == "__main__":
    main()
