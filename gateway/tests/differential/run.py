"""Runs each scenario against both servers, and compares what they were seen to do."""

import argparse
import json
import sys
from fnmatch import fnmatchcase
from typing import Any

from declared import DECLARED
from scenarios import SCENARIOS, Scenario
from servers import CENTRIFUGO, DOORBELL, ROOT, running
from traffic import comparable


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verbose", action="store_true", help="show declared differences too")
    parser.add_argument("scenario", nargs="*", help=f"any of {', '.join(SCENARIOS)}")
    arguments = parser.parse_args()

    count, differing, faults, used = 0, 0, [], set[str]()
    for name in arguments.scenario or SCENARIOS:
        theirs, ours = (observe(SCENARIOS[name], program) for program in (CENTRIFUGO, DOORBELL))
        assert theirs.keys() == ours.keys()
        count += len(ours)
        for step in (step for step in ours if ours[step] != theirs[step]):
            title = f"{name}: {step}"
            both = f"{title}\n  Centrifugo {show(theirs[step])}\n  Doorbell   {show(ours[step])}"
            patterns = {pattern for pattern in DECLARED if fnmatchcase(title, pattern)}
            differing, used = differing + 1, used | patterns
            if not patterns:
                faults.append(f"not declared: {both}")
            elif arguments.verbose:
                print(f"declared: {both}")

    manual = " ".join((ROOT / "docs/centrifugo.md").read_text().split())
    for pattern, words in DECLARED.items():
        if words not in manual:
            faults.append(f"docs/centrifugo.md does not say {words!r}")
        if pattern not in used and not arguments.scenario:
            faults.append(f"declared, but the servers agree: {pattern}")
    print(*faults, sep="\n")
    print(f"{count} observations, {differing} differ, {len(faults)} faults")
    return 1 if faults else 0


def observe(scenario: Scenario, program: str) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    with running(program, scenario.settings) as server:
        for step, value in scenario.steps(server):
            assert step not in seen, f"two steps are called {step!r}"
            seen[step] = comparable(value)
    return seen


def show(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)[:600]


if __name__ == "__main__":
    sys.exit(main())
