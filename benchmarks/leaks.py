"""Samples the memory and open files of a process and its descendants, and prints the trend. Linux only.

    python benchmarks/leaks.py -- attnrl train env.id=Pong
    python benchmarks/leaks.py --pid 1234 --seconds 1800

own_mb is the process's resident memory. all_mb sums proportional set sizes, which count shared pages once,
and therefore also changes when unrelated processes load the same libraries.
"""

import argparse
import contextlib
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import linear_regression
from typing import NamedTuple

import numpy as np
import psutil

BIN_COUNT = 10


class Sample(NamedTuple):
    seconds: float
    own_mb: float
    all_mb: float
    own_files: int
    all_files: int
    threads: int
    processes: int


def collect_samples(root: psutil.Process, interval_seconds: float, max_seconds: float) -> Iterator[Sample]:
    start_time = time.monotonic()
    with contextlib.suppress(psutil.NoSuchProcess, KeyboardInterrupt):
        while root.status() != psutil.STATUS_ZOMBIE and (seconds := time.monotonic() - start_time) < max_seconds:
            processes = [root, *root.children(recursive=True)]
            with contextlib.suppress(psutil.Error):  # one of them has just exited
                yield Sample(
                    seconds=seconds,
                    own_mb=root.memory_info().rss / 1e6,
                    all_mb=sum(process.memory_full_info().pss for process in processes) / 1e6,
                    own_files=root.num_fds(),
                    all_files=sum(process.num_fds() for process in processes),
                    threads=root.num_threads(),
                    processes=len(processes),
                )
            time.sleep(interval_seconds)


def print_trend(samples: list[Sample]) -> None:
    print("\nMedians of each tenth:\n" + "".join(f"{name:>11}" for name in Sample._fields))
    medians = [np.median(chunk, axis=0) for chunk in np.array_split(np.array(samples), BIN_COUNT)]
    for row in medians:
        print("".join(f"{value:11.0f}" for value in row))
    seconds, *columns = zip(*medians[BIN_COUNT // 2 : -1], strict=True)
    slopes = (linear_regression(seconds, column).slope * 60 for column in columns)
    print(f"{'per minute':>11}" + "".join(f"{slope:+11.2f}" for slope in slopes))
    print("The slopes cover the second half without the last tenth, which excludes start-up and shutdown.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pid", type=int, help="sample a running process")
    parser.add_argument("--interval", type=float, default=1, help="seconds between samples")
    parser.add_argument("--seconds", type=float, default=math.inf, help="the maximum duration of sampling")
    parser.add_argument("command", nargs="*")
    options = parser.parse_args()
    if bool(options.pid) == bool(options.command):
        parser.error("give either a command or --pid")
    child = subprocess.Popen(options.command) if options.command else None
    root = psutil.Process(child.pid if child else options.pid)
    samples = list(collect_samples(root, options.interval, options.seconds))
    if child:
        child.terminate()
        child.wait()
    if len(samples) < BIN_COUNT:
        sys.exit(f"A trend needs {BIN_COUNT} samples, and there are {len(samples)}. Lower --interval.")
    print_trend(samples)


if __name__ == "__main__":
    main()
