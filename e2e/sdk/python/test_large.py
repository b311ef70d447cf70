"""The Go test that runs this watches the memory of the API and the driver."""

import hashlib
import os
from collections.abc import Callable, Iterator

from e2b import Sandbox
from support import assert_answers, eventually, number, sh, start

MIB = 1 << 20


def until_stalled(sandbox: Sandbox, progress: Callable[[], int]) -> None:
    """Waits until progress stands still while the sandbox answers other calls."""

    def stalled() -> bool:
        before = progress()
        assert_answers(sandbox)
        return progress() == before

    eventually(stalled)


def test_a_gibibyte_in_and_out(sandbox: Sandbox) -> None:
    sent, received, noise = hashlib.sha256(), hashlib.sha256(), os.urandom(MIB)

    def chunks() -> Iterator[bytes]:
        for n in range(1024):
            chunk = noise[n:] + noise[:n]  # no two alike, so their order counts
            sent.update(chunk)
            yield chunk

    sandbox.files.write("large", chunks(), request_timeout=0)
    assert sandbox.files.get_info("large").size == 1024 * MIB
    for chunk in sandbox.files.read("large", format="stream", request_timeout=0):
        received.update(chunk)
    assert received.digest() == sent.digest()


def test_a_download_that_stalls_and_is_dropped(sandbox: Sandbox) -> None:
    sh(sandbox, "truncate -s 1G sparse")

    def is_open() -> bool:
        return "sparse" in sh(sandbox, "ls -l /proc/1/fd || true", user="root")

    with sandbox.files.read("sparse", format="stream", request_timeout=0) as stream:
        next(stream)
        until_stalled(sandbox, lambda: number(sandbox, "/proc/1/io", "wchar:") // MIB)
        assert is_open()
    eventually(lambda: not is_open())


def test_output_that_nobody_reads_does_not_pile_up(sandbox: Sandbox) -> None:
    before = number(sandbox, "/proc/1/status", "VmRSS:")
    flood = start(sandbox, "exec cat /dev/zero")

    def written() -> int:
        return number(sandbox, f"/proc/{flood.pid}/io", "wchar:")

    # The client is attached and does not read, so the command waits.
    until_stalled(sandbox, written)
    held = written()
    flood.events.close()
    flood.disconnect()
    eventually(lambda: written() > held + (128 << 20))  # and with no client it runs on
    assert number(sandbox, "/proc/1/status", "VmRSS:") - before < 32 << 10  # in KiB
    assert flood.kill()
