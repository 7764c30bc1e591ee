"""The command line of tools/benchmark."""

import argparse
from pathlib import Path

from networking_calico.tests.benchmark import chart, machine, scenarios
from networking_calico.tests.benchmark.bench import open_bench
from networking_calico.tests.benchmark.figures import table


def main():
    args = parse_arguments()
    with open_bench(args.runs, args.against) as bench:
        figures = list(scenarios.measure(bench, args.scenarios, args.ports))
    print(table(figures))
    print(f"\nMedians of {args.runs} runs, which take turns with what they are set beside.")
    print(machine.describe())
    if args.chart:
        args.chart.write_text(chart.svg(figures), encoding="utf-8")


def parse_arguments():
    listing = "\n".join(f"  {name:12}{run.__doc__}" for name, run in scenarios.ALL.items())
    parser = argparse.ArgumentParser(
        prog="tools/benchmark",
        description="Time calico-resync on MariaDB and etcd, beside the floor:\n"
        "etcdctl and the mariadb client dumping the same data.",
        epilog=f"scenarios:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument(
        "--ports",
        type=sizes,
        default="3000,30000,100000",
        metavar="N,...",
        help="the clouds' sizes (default: %(default)s)",
    )
    parser.add_argument(
        "--runs", type=count, default=5, metavar="N", help="runs a median (default: %(default)s)"
    )
    parser.add_argument(
        "--chart", type=Path, metavar="PATH", help="draw time against ports, as SVG"
    )
    compared = [each.__name__ for each in scenarios.COMPARED]
    parser.add_argument(
        "--against",
        metavar="COMMIT",
        help=f"measure that commit too. The scenarios are then among {', '.join(compared)}",
    )
    args = parser.parse_args()
    known = compared if args.against else list(scenarios.ALL)
    args.scenarios = args.scenarios or known
    for name in args.scenarios:
        if name not in known:
            parser.error(f"no scenario {name!r}: choose from {', '.join(known)}")
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"--chart: no folder {args.chart.parent}")
    if args.chart and (
        len(args.ports) < 2 or scenarios.AT_EACH_SIZE.keys().isdisjoint(args.scenarios)
    ):
        parser.error("--chart needs two sizes or more, and a scenario that runs at each")
    return args


def count(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def sizes(text):
    return sorted({count(word) for word in text.split(",")})


if __name__ == "__main__":
    main()
