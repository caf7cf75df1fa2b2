"""`harness check-method`."""

import argparse

from harness.cli.method_options import add_method_args
from harness.cli.options import add_include_path
from harness.core.errors import unknown_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="methods from `harness ls methods`, or all")
    add_include_path(parser)
    add_method_args(parser)
    parser.set_defaults(method_args={})


def main(args: argparse.Namespace) -> int:
    from harness.core.registry import find_methods
    from harness.testing import check_method

    known = find_methods(args.include_path)
    names = list(known) if args.names == ["all"] else args.names
    for name in (*names, *args.method_args):
        if name not in known:
            raise unknown_name("method", name, known)
    failed = False
    for name in names:
        print(name)
        for finding in check_method(known[name].parse(args.method_args.get(name, {}), name)):
            print(f"  FAILED  {finding.check}: {finding.fault}" if finding.fault else f"  ok      {finding.check}")
            failed |= finding.fault is not None
    return 3 if failed else 0
