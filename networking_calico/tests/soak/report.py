"""What a soak did, and how soon etcd was right again."""

import collections
import statistics
from typing import NamedTuple


class Round(NamedTuple):
    """Its times are from the end of its last fault."""

    steps: list
    seconds_to_last_reply: float
    seconds_to_converge: float

    def times(self):
        return (
            f"in sync after {self.seconds_to_converge:.1f} s "
            f"(the last API call took until {self.seconds_to_last_reply:.1f} s)"
        )


def describe(steps):
    return "; then ".join(" + ".join(map(_name, step)) for step in steps)


def summary(rounds, outcomes):
    steps = [step for each in rounds for step in each.steps]
    counts = collections.Counter(fault for step in steps for fault in step)
    lines = [f"{'Fault':44}{'Count':>6}{'Timed':>7}{'Median':>9}{'Worst':>9}"]
    for fault in sorted(counts, key=_name):
        # The clock starts when a round's last step ends, so it times only that step's faults.
        timed = [each for each in rounds if fault in each.steps[-1]]
        lines.append(_row(_name(fault), counts[fault], timed))
    lines.append(_row("all", counts.total(), rounds))

    alone = sum(len(step) == 1 for step in steps)
    lines.append(f"\n{alone} faults came alone, and the rest in {len(steps) - alone} combinations.")
    lines.append(f"\n{'API operation':44}{'Done':>6}{'Refused':>9}{'Failed':>8}")
    for call in sorted({call for call, _ in outcomes}):
        done, refused, failed = (outcomes[call, each] for each in ("done", "refused", "failed"))
        lines.append(f"{call.replace('_', ' '):44}{done:6}{refused:9}{failed:8}")
    return "\n".join(lines)


def _row(name, count, rounds):
    times = [each.seconds_to_converge for each in rounds]
    figures = f"{statistics.median(times):7.1f} s{max(times):7.1f} s" if times else ""
    return f"{name:44}{count:6}{len(times):7}{figures}"


def _name(fault):
    return fault.__name__.replace("_", " ")
