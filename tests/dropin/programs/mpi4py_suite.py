"""Runs test modules of mpi4py's source distribution, and prints a verdict for each test as the C cases do.

usage: mpi4py_suite.py TEST_DIRECTORY MODULE...
"""

import sys
import unittest
from collections.abc import Iterator

from mpi4py import MPI


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from flatten(test)
        else:
            yield test


def verdict(test: unittest.TestCase) -> str:
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for _, trace in result.errors + result.failures:
        print(trace, file=sys.stderr, flush=True)
    if not MPI.COMM_WORLD.allreduce(result.wasSuccessful(), MPI.LAND):
        return f"FAIL {test.id()}"
    if not result.skipped:
        return f"pass {test.id()}"
    # A skip for the host's version names it in parentheses. Any other means that a call was found not to work.
    reason = result.skipped[0][1]
    return f"{'skip' if '(' in reason else 'FAIL'} {test.id()}: skipped for {reason}"


def main(directory: str, *modules: str) -> None:
    sys.path.insert(0, directory)
    lines = (verdict(test) for test in flatten(unittest.defaultTestLoader.loadTestsFromNames(modules)))
    for line in lines:
        if MPI.COMM_WORLD.rank == 0:
            print(line, flush=True)
    if MPI.COMM_WORLD.rank == 0:
        print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
