"""Try several fixes at once, each in a fork of one sandbox, and keep the one whose tests pass."""

from concurrent.futures import ThreadPoolExecutor

from e2b import CommandExitException, Sandbox

MODULE = "def is_leap(year):\n    {}\n"
BUG = "return year % 4 == 0"
TESTS = """\
from leap import is_leap

assert is_leap(2024) and is_leap(2000)
assert not is_leap(2023) and not is_leap(1900)
"""
# An agent would ask its model for these.
FIXES = [
    "return year % 4 == 0 and year % 100 != 0",
    "return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
    "return year % 400 == 0",
]


def passes(fork: Sandbox | Exception, fix: str) -> bool:
    if isinstance(fork, Exception):  # each fork starts, or fails to, by itself
        raise fork
    fork.files.write("leap.py", MODULE.format(fix))
    try:
        fork.commands.run("python test_leap.py", timeout=300)
    except CommandExitException:
        return False
    return True


with Sandbox.create(request_timeout=300) as original:
    # The slow part, such as cloning and installing, is done once.
    original.files.write("leap.py", MODULE.format(BUG))
    original.files.write("test_leap.py", TESTS)

    # Each fork has the original's files, memory and running processes.
    forks = original.fork(count=len(FIXES), timeout=300)

with ThreadPoolExecutor() as threads:
    verdicts = list(threads.map(passes, forks, FIXES))

winner = None
for fork, fix, passed in zip(forks, FIXES, verdicts):
    print("passes " if passed else "fails  ", fix)
    if passed and not winner:
        winner = fork
    else:
        fork.kill()

if not winner:
    raise SystemExit("No fix passes the tests.")

# The agent would carry on here.
with winner:
    print(f"\nKept {winner.sandbox_id}, which has:\n{winner.files.read('leap.py')}")
