"""The Bash kernel. Its shell is interactive, since only such a one survives an interrupt."""

import os
import re
import secrets
import shlex
from contextlib import suppress
from typing import Any

from .sandbox import Env
from .wrapper import Cell, CellError, Child, WrapperKernel

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def assignments(env: Env) -> list[str]:
    return [f"{k}={shlex.quote(v)}" for k, v in env.items() if NAME.fullmatch(k)]


class BashKernel(WrapperKernel):
    language_info = {"name": "bash", "file_extension": ".sh"}  # noqa: RUF012
    warm_up = "exit"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._script = os.memfd_create("cell")
        self._answers = self._errors = 0
        self._token = ""

    def start_child(self) -> Child:
        def command(answers: int, errors: int) -> list[str]:
            self._answers, self._errors = answers, errors
            # Prompts go to the shell's own stderr.
            shell = "exec /bin/bash --norc --noediting +o history +H -i 2>/dev/null"
            return ["/bin/sh", "-c", shell]

        return Child(command)

    def run(self, child: Child, cell: Cell) -> None:
        for name in cell.call_env:
            if not NAME.fullmatch(name):
                raise CellError("InvalidName", f"bash has no variable named {name!r}")
        os.ftruncate(self._script, 0)
        os.pwrite(self._script, cell.code.encode(errors="replace"), 0)
        for assignment in assignments(cell.sandbox_env):
            child.send(f"builtin export {assignment}")
        if cell.cloned:
            child.send(f"RANDOM={secrets.randbits(31)}")
        script = f"/proc/{os.getpid()}/fd/{self._script}"
        source = f"source {script} </dev/null 2>&{self._errors}"
        self._token = secrets.token_hex(8)
        child.send(" ".join([*assignments(cell.call_env), source]))
        self.ask_for_status(child)

        token = status = ""
        while token != self._token:
            token, _, status = child.receive().partition(" ")
        if status != "0":
            raise CellError("ExitStatus", status)

    def ask_for_status(self, child: Child) -> None:
        """Sends a line of its own, since an interrupt drops the rest of the cell's."""
        child.send(f"builtin echo {self._token} $? >&{self._answers}")

    def on_interrupt(self, child: Child) -> None:
        # The shell may have been reading that very line. A buffered write cannot be entered twice.
        with suppress(RuntimeError):
            self.ask_for_status(child)
