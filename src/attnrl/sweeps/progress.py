"""Progress bars for the validation of a large sweep."""

import sys
from collections.abc import Collection, Iterable

_MIN_JOB_COUNT = 20


def track_jobs[Item](jobs: Collection[Item], phase: str) -> Iterable[Item]:
    """Iterate over `jobs`, with a progress bar if there are at least `_MIN_JOB_COUNT`."""
    if len(jobs) < _MIN_JOB_COUNT:
        return jobs
    from tqdm import tqdm

    return tqdm(jobs, f"sweep: {phase}", file=sys.stdout, unit="job", mininterval=0.1 if sys.stdout.isatty() else 2)
