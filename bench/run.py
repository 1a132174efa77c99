#!/usr/bin/env python3
"""Measures towline beside Argo CD, kubectl and the API server's own limit. It fails if a target is missed.

It installs its peers, and gives each contender a new control plane and git server on loopback. Leave the machine idle.
"""

import argparse
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import chart
from plane import ROOT
from scenarios import ALL, Outcome, fleet, page, rollout


def build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", "target"], cwd=ROOT, check=True)
    return ROOT / "target/release/towline"


def report(outcome: Outcome) -> None:
    for who, figures in outcome.figures.items():
        print(f"  {who:<18}", *(f"{name}={value:.4g}" for name, value in figures.items()))
    for target in outcome.targets:
        verdict = "met   " if target.value <= target.at_most else "MISSED"
        print(f"  {verdict} {target.what}: {target.value:.3g}, at most {target.at_most:.3g}", flush=True)


def main() -> int:
    scenarios = {scenario.__name__: scenario for scenario in ALL}
    listed = "scenarios:\n" + "\n".join(f"  {name:<10}{scenario.__doc__}" for name, scenario in scenarios.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenario", nargs="*", default=list(scenarios), help="default: all")
    parser.add_argument("--towline", type=Path, help="default: a release build of this checkout")
    parser.add_argument("--against", type=Path, help="another towline, whose cost the scenario rollout compares")
    parser.add_argument("--documents", type=int, help="how many the scenario page has, in place of 2,000")
    parser.add_argument("--clusters", type=int, default=1000, help="how many the scenario fleet has")
    parser.add_argument("--chart", type=Path, help="where to draw the small and large races, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenario) - set(scenarios):
        parser.error(f"there is no scenario {unknown.pop()}; choose from {', '.join(scenarios)}")
    if arguments.chart and not set(chart.RACES) <= set(arguments.scenario):
        parser.error(f"--chart needs the scenarios {' and '.join(chart.RACES)}")
    if arguments.against and "rollout" not in arguments.scenario:
        parser.error("--against needs the scenario rollout")
    if arguments.documents is not None and ("page" not in arguments.scenario or arguments.documents < 2):
        parser.error("--documents needs the scenario page, and at least 2")
    against = arguments.against.resolve(strict=True) if arguments.against else None
    # So that the servers are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    binary, outcomes = arguments.towline.resolve(strict=True) if arguments.towline else build(), {}
    runs = scenarios | {
        "rollout": partial(rollout, against=against),
        "fleet": partial(fleet, clusters=arguments.clusters),
    }
    if arguments.documents:
        runs["page"] = partial(page, documents=arguments.documents)
    for name in arguments.scenario:
        print(f"{name}: {scenarios[name].__doc__}", flush=True)
        outcomes[name] = runs[name](binary)
        report(outcomes[name])
    if arguments.chart:
        arguments.chart.write_text(chart.draw({name: outcome.figures for name, outcome in outcomes.items()}))
    return any(target.value > target.at_most for outcome in outcomes.values() for target in outcome.targets)


if __name__ == "__main__":
    sys.exit(main())
