"""The Go test that runs this watches the memory of the API and the driver."""

import hashlib
import os
from collections.abc import Iterator

from e2b import Sandbox

MIB = 1 << 20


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
