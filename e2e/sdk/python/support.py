"""What the suites share. The Go tests in e2e/ run them, with the variables of `yurt env`."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx
from e2b import Sandbox

T = TypeVar("T")

# Seconds. Generous, since emulated guests on a busy machine are slow.
PATIENCE = 240
# Shared, since each new client spends a while loading CAs.
web = httpx.Client(timeout=PATIENCE, limits=httpx.Limits(max_keepalive_connections=0))
ODD_NAMES = [
    "a b",
    "it's",
    'say "hi"',
    "two\nlines",
    "tab\there",
    "日本語 файл",
    "a+b&c#d?e;f\\g",
]


def eventually(check: Callable[[], T]) -> T:
    """Returns the first result that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return result


@contextmanager
def new_sandbox(**options: Any) -> Iterator[Sandbox]:
    defaults: dict[str, Any] = {"timeout": 1800, "request_timeout": PATIENCE}
    if template := os.environ.get("YURT_TEST_TEMPLATE"):
        defaults["template"] = template
    sandbox = Sandbox.create(**{**defaults, **options})
    try:
        yield sandbox
    finally:
        sandbox.kill()


def sh(sandbox: Sandbox, script: str, **options: Any) -> str:
    return sandbox.commands.run(
        script, **{"timeout": PATIENCE, **options}
    ).stdout.strip()


def start(sandbox: Sandbox, script: str, **options: Any) -> Any:
    """Runs a command in the background, and returns once it has printed something."""
    handle = sandbox.commands.run(script, background=True, timeout=0, **options)
    # Kept, since dropping the iterator would end the stream.
    handle.events = iter(handle)
    next(handle.events)
    return handle


def serve(sandbox: Sandbox, port: int, pem: str = "") -> None:
    sandbox.files.write(
        "server.py", (Path(__file__).parent.parent / "server.py").read_text()
    )
    start(sandbox, f"python3 server.py {port} {pem}").disconnect()


def api(method: str, path: str, **options: Any) -> httpx.Response:
    """A request to yurt's one port, with nothing added."""
    return web.request(method, os.environ["E2B_API_URL"] + path, **options)


def control(method: str, path: str, **options: Any) -> httpx.Response:
    """A call to the control plane that the newest SDK does not make."""
    return api(
        method, path, headers={"X-API-Key": os.environ["E2B_API_KEY"]}, **options
    )


def routes(sandbox: Sandbox, port: int) -> list[dict[str, str]]:
    """The headers for each way of naming a sandbox's port."""
    return [
        {"Host": sandbox.get_host(port)},
        {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": str(port)},
    ]


def number(sandbox: Sandbox, path: str, name: str) -> int:
    """The number after a name, in a file of the kernel's."""
    words = sandbox.files.read(path).split()
    return int(words[words.index(name) + 1])


def assert_answers(sandbox: Sandbox) -> None:
    assert sandbox.is_running()
    sandbox.files.write("/dev/shm/probe", "file")
    assert sh(sandbox, "cat /dev/shm/probe") == "file"
