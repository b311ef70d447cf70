"""What programs take for granted in the base template. The Go test serves INDEX_HOST."""

import os
from collections.abc import Iterator

import pytest
from e2b import Sandbox
from support import PATIENCE, new_sandbox, sh


@pytest.fixture(scope="module")
def box() -> Iterator[Sandbox]:
    host = os.environ["INDEX_HOST"]
    envs = {
        "PIP_INDEX_URL": f"https://{host}/simple",
        "NPM_CONFIG_REGISTRY": f"https://{host}/npm/",
    }
    # The index demands this header, so the tools must also trust the gateway's certificate.
    network = {
        "rules": {host: [{"transform": {"headers": {"Authorization": "Bearer index"}}}]}
    }
    with new_sandbox(envs=envs, network=network) as box:
        yield box


def test_pip(box: Sandbox) -> None:
    assert (
        sh(box, "pip install -q greeter && python -m greeter && greeter")
        == "hello\nhello"
    )


def test_venv(box: Sandbox) -> None:
    # It compiles all of pip, which is the slowest thing that any test asks of a guest.
    sh(box, "python -m venv env", timeout=3 * PATIENCE)
    sh(box, "env/bin/pip install -q greeter")
    assert sh(
        box, "env/bin/python -c 'import greeter; print(greeter.__file__)'"
    ).startswith("/home/user/env/")


def test_npm(box: Sandbox) -> None:
    assert sh(box, "npm install -g --no-audit greeter-js >&2 && greeter-js") == "hello"


def test_compiler(box: Sandbox) -> None:
    box.files.write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }')
    assert sh(box, "make -s hello && ./hello") == "hello"
