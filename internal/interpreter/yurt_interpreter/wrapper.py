"""The base of the kernels that keep their state in another program."""

import codecs
import fcntl
import os
import queue
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ipykernel.kernelbase import Kernel

from .sandbox import Env, Sandbox


@dataclass
class Cell:
    code: str
    number: int
    sandbox_env: Env  # what has changed, and stays
    call_env: Env
    cloned: bool


class CellError(Exception):
    def __init__(self, name: str, value: str, traceback: str = "") -> None:
        lines = [traceback or f"{name}: {value}"]
        self.content = {"ename": name, "evalue": value, "traceback": lines}


class Child:
    """A program that reads requests on its stdin, and answers each with a line on a pipe of its own."""

    def __init__(self, command: Callable[[int, int], list[str]]) -> None:
        """command is told the descriptors of the pipes for answers and for cells' errors."""
        (answers, their_answers), (errors, their_errors) = os.pipe(), os.pipe()
        output, their_output = os.pipe()
        self.process = subprocess.Popen(
            command(their_answers, their_errors),
            stdin=subprocess.PIPE,
            stdout=their_output,
            stderr=their_errors,
            pass_fds=(their_answers, their_errors),
        )
        for descriptor in (their_answers, their_errors, their_output):
            os.close(descriptor)
        self._answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        pipes = (output, errors, answers, os.pidfd_open(self.process.pid))
        threading.Thread(target=self._relay, args=pipes, daemon=True).start()

    def send(self, request: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # receive says why
            self.process.stdin.write(request.encode(errors="replace") + b"\n")
            self.process.stdin.flush()

    def receive(self) -> str:
        """Returns the next answer, once all that was printed before it has been passed on."""
        answer = self._answers.get()
        if answer is None:
            status = self.process.wait()
            how = f"status {status}" if status >= 0 else f"signal {-status}"
            raise CellError("Exit", f"ended with {how}; the next cell starts afresh")
        return answer.decode(errors="replace")

    def _relay(self, output: int, errors: int, answers: int, ended: int) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")
        streams = {
            output: (sys.stdout, decoder("replace")),
            errors: (sys.stderr, decoder("replace")),
        }
        watched, unfinished = [output, errors, answers, ended], b""

        def take(pipe: int) -> bytes:
            """Empties a pipe, if it has anything."""
            if pipe not in watched or not select.select([pipe], [], [], 0)[0]:
                return b""
            if not (data := os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))):
                watched.remove(pipe)
                os.close(pipe)
            return data

        while watched:
            ready = select.select(watched, [], [])[0]
            *lines, unfinished = (unfinished + take(answers)).split(b"\n")
            for pipe, (stream, text) in streams.items():
                if data := take(pipe):
                    stream.write(text.decode(data))
            for line in lines:
                self._answers.put(line)
            if ended in ready:
                watched.remove(ended)
                os.close(ended)
                self._answers.put(None)


class WrapperKernel(Kernel):  # type: ignore[misc]
    """Starts its program with the first cell, so that it has the sandbox's environment and randomness."""

    implementation, implementation_version, banner = "yurt", "1", ""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._sandbox = Sandbox()
        self._child: Child | None = None

    def start_child(self) -> Child:
        raise NotImplementedError

    def run(self, child: Child, cell: Cell) -> dict[str, object] | None:
        """Returns the cell's result by its media types, or raises CellError."""
        raise NotImplementedError

    def on_interrupt(self, child: Child) -> None:
        """Follows the signal, which the program gets too, since it is in this process group."""

    def pre_handler_hook(self) -> None:
        """Keeps an interrupt from raising KeyboardInterrupt here."""

        def interrupted(*_: object) -> None:
            if self._child:
                self.on_interrupt(self._child)

        self.saved_sigint_handler = signal.signal(signal.SIGINT, interrupted)

    async def do_execute(self, code: str, **_: Any) -> dict[str, object]:
        request, count = self.get_parent(), self.execution_count
        streams: list[Any] = [sys.stdout, sys.stderr]
        for stream in streams:
            stream.set_parent(request)
        new_env, cloned = self._sandbox.new_env(), self._sandbox.was_cloned()
        cell = Cell(code, count, new_env, request["metadata"].get("env", {}), cloned)
        os.environ.update(new_env)
        if not self._child or self._child.process.poll() is not None:
            self._child = self.start_child()

        reply: dict[str, object] = {"status": "ok", "execution_count": count}
        result = failure = None
        try:
            result = self.run(self._child, cell)
        except CellError as error:
            failure = error.content
        for stream in streams:
            stream.flush()
        if result:
            content = {"data": result, "metadata": {}, "execution_count": count}
            self.send_response(self.iopub_socket, "execute_result", content)
        if failure:
            self.send_response(self.iopub_socket, "error", failure)
            reply |= {"status": "error", **failure}
        if not request["content"]["store_history"]:
            self.execution_count -= 1  # as IPython has it
        return reply
