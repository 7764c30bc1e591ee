"""Runs a list of tempest's tests: python -m <this module> LIST, with TEMPEST_CONFIG_DIR set.

A line names a module, a class or a test. One that starts with `-` leaves out what it names, and
must give its reason after `#`. A skipped test fails the run, as does an exclusion of nothing.
"""

import sys
import unittest
from pathlib import Path


def main(path):
    included, excluded = [], []
    for line in Path(path).read_text().splitlines():
        name, _, reason = (part.strip() for part in line.partition("#"))
        if name.startswith("-"):
            if not reason:
                sys.exit(f"No reason is given for {name}")
            excluded.append(name.removeprefix("-"))
        elif name:
            included.append(name)

    tests = list(_flatten(unittest.defaultTestLoader.loadTestsFromNames(included)))
    if unused := [name for name in excluded if not any(_names(name, test) for test in tests)]:
        sys.exit(f"These exclusions match no test: {unused}")
    chosen = [test for test in tests if not any(_names(name, test) for name in excluded)]
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(chosen))
    sys.exit(not (result.testsRun and result.wasSuccessful() and not result.skipped))


def _flatten(suite):
    for each in suite:
        yield from _flatten(each) if isinstance(each, unittest.TestSuite) else [each]


def _names(name, test):
    """Whether `name` is whole parts of the test's dotted name. Tempest adds tags in brackets."""
    return f".{name}." in f".{test.id().partition('[')[0]}."


if __name__ == "__main__":
    main(*sys.argv[1:])
