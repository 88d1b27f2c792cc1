"""Compares the server at SQS_ENDPOINT with a reference. See `scripts/sqs differential`."""

import argparse
import sys

from client import connect

from .comparison import Comparison, Mismatch
from .differences import DIFFERENCES
from .odd_calls import ODD_CALLS
from .sequence import Sequence
from .side import Side


def main():
    parser = argparse.ArgumentParser(prog="differential", description=__doc__)
    parser.add_argument("reference", help="ElasticMQ's URL")
    parser.add_argument("--seed", type=int, default=1, help="of the first sequence")
    parser.add_argument("--sequences", type=int, default=12)
    parser.add_argument("--steps", type=int, default=60, help="in each sequence")
    parser.add_argument("--control", action="store_true", help="accept no difference")
    parser.add_argument("--verbose", action="store_true", help="print every call")
    flags = parser.parse_args()

    pair = Comparison(
        reference=Side(connect(flags.reference, "tester", "secret")),
        candidate=Side(connect()),
        differences=[] if flags.control else DIFFERENCES,
        verbose=flags.verbose,
    )
    failures = 0

    def attempt(title, run, *arguments):
        nonlocal failures
        pair.history.clear()
        try:
            run(*arguments)
        except Mismatch as mismatch:
            failures += 1
            print(f"FAILED {title}", *pair.history[-8:], mismatch, sep="\n  ")

    for call in ODD_CALLS:
        attempt(repr(call.case), call.run_alone, pair)
    for stale in pair.unseen():
        failures += 1
        print(f"FAILED {stale!r} is listed as a difference, and did not occur")
    for seed in range(flags.seed, flags.seed + flags.sequences):
        attempt(f"seed {seed}", Sequence(pair, seed).run, flags.steps)

    print(
        f"{len(ODD_CALLS)} odd calls and {flags.sequences} sequences from seed {flags.seed}: "
        f"{pair.compared} answers compared, {failures} failed"
    )
    sys.exit(1 if failures else 0)


main()
