"""Does `samestep why` name the cause? `python benchmarks/why.py --help`. Further flags go to it.

A folder of cases has a cases.csv with `case`, `fair` (yes, no or empty), `cause` (or `none`) and
perhaps `hand_fix_gain`, and for each case a folder with a.py and perhaps b.py.
"""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path


def judge(folder: Path, case: dict[str, str], flags: list[str]) -> bool:
    scripts, started = sorted((folder / case["case"]).glob("[ab].py")), time.monotonic()
    argv = [sys.executable, "-m", "samestep", "why", *map(str, scripts), "--json", *flags]
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        print(f"{case['case']}: FAILED\n{done.stderr}", flush=True)
        return False
    answer = json.loads(done.stdout)
    first = [*answer["differences"], *answer["findings"], {"cause": "none"}][0]["cause"]
    right = first == case["cause"] and answer["fair"] == {"yes": True, "no": False}.get(
        case["fair"]
    )
    gains = (
        f"{one['cause']} {one['speedup']:.2f}" if one["speedup"] else f"{one['cause']} untried"
        for one in answer["findings"]
    )
    by_hand = f", by hand {case['hand_fix_gain']}" if case.get("hand_fix_gain") else ""
    print(
        f"{case['case']}: {'right' if right else 'WRONG'}, first {first}, ratio {answer['ratio']}, "
        f"findings [{', '.join(gains)}]{by_hand}, {time.monotonic() - started:.0f} s",
        flush=True,
    )
    return right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_name("scripts"))
    parser.add_argument("--only", nargs="+")
    arguments, more = parser.parse_known_args()
    with (arguments.cases / "cases.csv").open() as file:
        cases = [
            one for one in csv.DictReader(file) if one["case"] in (arguments.only or one["case"])
        ]
    print(f"right: {sum(judge(arguments.cases, case, more) for case in cases)} of {len(cases)}")
