"""The measurements of docs/speed.md and docs/speed-networks.md.

They need gcc and an x86-64 machine, and the counts cross compilers and qemu.
Everything is trained and built first, and timed afterwards.
"""

import argparse
import os
import pkgutil
import tempfile
from pathlib import Path

PARTS = {
    "modal_counts": "modal:prepare_counts",
    "modal_times": "modal:prepare_times",
    "plate": "modal:prepare_plate",
    "emulated": "emulated:prepare_report",
    "peers": "peers:prepare_report",
    "real_time": "real_time:prepare_report",
    "from_python": "from_python:prepare_report",
}


def main():
    parser = argparse.ArgumentParser("python benchmarks/speed", description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--seed", type=int, default=2027, help="of the random plants and networks")
    parser.add_argument("--count", type=int, default=10, help="of the random plants, and of the random networks")
    parser.add_argument("--papers", action="store_true", help="also measure the papers' networks")
    parser.add_argument("--work", type=Path, help="a directory that keeps the trained networks and the builds")
    parser.add_argument("--build-only", action="store_true", help="fill that directory, and time nothing")
    parser.add_argument("--march", default="native", help="haswell compares AVX2 with AVX2 on any machine")
    parser.add_argument("--rtneural", type=Path, help="the absolute path of a checkout of RTNeural and its modules")
    parser.add_argument("--cmsis", type=Path, help="the absolute path of a checkout of CMSIS-DSP")
    parser.add_argument("--chart", type=Path, help="where to draw the peers")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as temporary_directory:
        options.work = (options.work or Path(temporary_directory)).resolve()
        options.work.mkdir(parents=True, exist_ok=True)
        reports = [pkgutil.resolve_name(PARTS[part])(options) for part in options.parts]
        for report in [] if options.build_only else reports:
            report()


if __name__ == "__main__":
    main()
