"""Time and memory to prepare MHIST's number of simulated tiles, and ten times as many."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import race
from simulated_tiles import MHIST_IMAGES, write_tiles

WORKER = """
import sys
from easyfirst import Study
pixels = Study(sys.argv[1]).cohort.pixels
print(pixels.max(), pixels.nbytes, flush=True)
input()
"""


def measure(folder, count):
    file = race.write_study(folder, write_tiles(folder, count))
    started, peak = time.perf_counter(), 0
    check = psutil.Popen(
        [*race.EASYFIRST, "check", file, "--csv"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while check.status() != psutil.STATUS_ZOMBIE:
        peak = max(peak, check.memory_info().rss)
        time.sleep(0.05)
    assert check.wait() == 0
    print(
        f"{count:,} images: {time.perf_counter() - started:.1f} s, {peak / 1e6:.0f} MB at the peak"
    )

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [psutil.Popen([sys.executable, "-c", WORKER, file], **pipes) for _ in range(2)]
    sizes = [int(worker.stdout.readline().split()[1]) for worker in workers]
    private = max(worker.memory_full_info().uss for worker in workers)
    print(
        f"  two workers have read all {sizes[0] / 1e6:,.0f} MB;"
        f" each holds {private / 1e6:.0f} MB of its own"
    )
    for worker in workers:
        worker.communicate("\n")


if __name__ == "__main__":
    for count in (MHIST_IMAGES, 10 * MHIST_IMAGES):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), count)
