"""The program of a kernel: python3 -m yurt_interpreter.kernel LANGUAGE CONNECTION_FILE SERVER_PID"""

import json
import os
import select
import signal
import sys
import threading
from typing import Any

# ipykernel does without its debugger and its completer, which are slow to load.
sys.modules.update(debugpy=None, jedi=None)  # type: ignore[call-overload]

import zmq
from ipykernel.iostream import OutStream
from ipykernel.kernelapp import IPKernelApp
from jupyter_client.jsonutil import json_clean, json_default
from traitlets.config import Config

from .bash import BashKernel
from .javascript import JavaScriptKernel, TypeScriptKernel
from .python import PythonKernel

del sys.modules["debugpy"], sys.modules["jedi"]

LANGUAGES: dict[str, Any] = {
    "python": PythonKernel,
    "bash": BashKernel,
    "javascript": JavaScriptKernel,
    "typescript": TypeScriptKernel,
}
# How many messages wait at either end of a kernel's output.
QUEUE_LENGTH = 16


def pack(part: object) -> bytes:
    """Encodes a part of a message. Jupyter's own way fails on half a surrogate pair."""
    try:
        return json.dumps(part, default=json_default, allow_nan=False).encode()
    except (TypeError, ValueError):
        return json.dumps(json_clean(part), default=json_default).encode()


class PatientStream(OutStream):  # type: ignore[misc]
    """Makes a cell that prints faster than its client reads wait, and not fill the memory."""

    flush_timeout = threading.TIMEOUT_MAX
    batch = 256 << 10
    _unflushed = 0

    def write(self, string: str) -> int:
        written: int = super().write(string)
        self._unflushed += written
        if self._unflushed > self.batch:
            self._unflushed = 0
            self.flush()
        return written


class App(IPKernelApp):  # type: ignore[misc]
    def init_iopub(self, context: zmq.Context) -> None:
        context.setsockopt(zmq.SNDHWM, QUEUE_LENGTH)
        super().init_iopub(context)
        context.setsockopt(zmq.SNDHWM, 1000)
        # By default, Jupyter drops the output that finds the queue full.
        self.iopub_thread.socket.setsockopt(zmq.XPUB_NODROP, 1)


def end_with(server: int) -> None:
    select.select([os.pidfd_open(server)], [], [])
    os.killpg(0, signal.SIGKILL)


def main(language: str, connection_file: str, server: int) -> None:
    """Runs a kernel in this process, which must be in a process group of its own."""
    threading.Thread(target=end_with, args=[server], daemon=True).start()
    # Whatever a cell's programs write there, ipykernel sends on and also echoes.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)

    config = Config()
    config.HistoryManager.enabled = False
    config.Session.packer = "yurt_interpreter.kernel.pack"
    config.InteractiveShell.display_page = True  # for `name?`
    config.InteractiveShell.colors = "NoColor"
    config.InteractiveShell.cache_size = 10  # results that Out keeps alive
    app = App.instance(
        config=config,
        kernel_class=LANGUAGES[language],
        connection_file=connection_file,
        outstream_class="yurt_interpreter.kernel.PatientStream",
    )
    sys.argv[1:] = []  # a cell may use argparse
    app.initialize([])
    app.start()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
