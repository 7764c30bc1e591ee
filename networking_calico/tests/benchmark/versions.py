"""This checkout and, with --against, an earlier commit. They take turns on the same servers."""

import shutil
import statistics

from networking_calico.tests import CHECKOUT
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.rig.process import run


class Versions:
    """`environments` has one for each version, this checkout's first."""

    def __init__(self, folder, earlier_commit):
        self._commit = earlier_commit
        self.environments = [{"PYTHONPATH": str(CHECKOUT)}]
        if earlier_commit:
            clone = folder / "earlier"
            run("git", "clone", "--quiet", "--no-checkout", CHECKOUT, clone)
            run("git", "-C", clone, "checkout", "--quiet", earlier_commit)
            # Neutron loads parts of this checkout's rig, from wherever the package is.
            rig = "networking_calico/tests/rig"
            shutil.copytree(CHECKOUT / rig, clone / rig, dirs_exist_ok=True)
            self.environments.append({"PYTHONPATH": str(clone)})

    def figures(self, work, size, values, target=None, **units):
        """Yield this checkout's value beside the earlier commit's, if there is one."""
        if self._commit:
            yield Figure(f"{work} / {self._commit}", size, *values, target, **units)


def in_turns(measure, sides, runs):
    """Return each side's medians of the numbers that `measure` returns. They take turns first."""
    results = [[] for _ in sides]
    for number in range(runs):
        for index in range(len(sides))[:: -1 if number % 2 else 1]:
            results[index].append(measure(sides[index]))
    return [list(map(statistics.median, zip(*own, strict=True))) for own in results]
