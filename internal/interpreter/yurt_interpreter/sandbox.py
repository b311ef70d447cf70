"""What a kernel learns of its sandbox. It starts in the template, before there is one."""

import json
import os
from pathlib import Path

# The guest's agent keeps both up to date.
ENV_FILE = Path("/dev/yurt/env.json")
MACHINE_ID_FILE = Path("/etc/machine-id")

Env = dict[str, str]


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def sandbox_env() -> Env:
    env: Env = json.loads(read(ENV_FILE) or "{}")
    return env


class Sandbox:
    """Reports each change once, so that what a cell has set since stays."""

    def __init__(self) -> None:
        self._env: Env = dict(os.environ)
        self._machine_id = read(MACHINE_ID_FILE)

    def new_env(self) -> Env:
        new = {k: v for k, v in sandbox_env().items() if self._env.get(k) != v}
        self._env |= new
        return new

    def was_cloned(self) -> bool:
        before, self._machine_id = self._machine_id, read(MACHINE_ID_FILE)
        return before != self._machine_id
