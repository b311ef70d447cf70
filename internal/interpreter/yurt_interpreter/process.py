"""A kernel's process, and the server's end of its Jupyter channels."""

import asyncio
import json
import os
import shutil
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import zmq
import zmq.asyncio
from jupyter_client.session import Session

from . import directory, kernel
from .sandbox import sandbox_env

Message = dict[str, Any]

PORTS = {"shell": 1, "iopub": 2, "stdin": 3, "control": 4, "hb": 5}


class KernelProcess:
    """Only the sandbox's user can reach its sockets, so messages are not signed."""

    def __init__(self, language: str, cwd: str, sockets: Path) -> None:
        self.language, self.cwd = language, cwd
        self._dir = Path(tempfile.mkdtemp(dir=sockets))
        self._file = self._dir / "connection.json"
        address = {"transport": "ipc", "ip": f"{self._dir}/socket", "key": ""}
        ports = {f"{channel}_port": port for channel, port in PORTS.items()}
        self._file.write_text(json.dumps(address | ports))
        self._session = Session(key=b"", pack=kernel.pack)
        self._pid = 0

    @classmethod
    def fork(cls, language: str, cwd: str, sockets: Path) -> Self:
        """Starts a kernel that shares the modules of this process, which must have one thread."""
        self = cls(language, cwd, sockets)
        server, self._pid = os.getpid(), os.fork()
        if self._pid == 0:
            complaints = os.fdopen(os.dup(2), "w")
            try:
                os.setsid()
                kernel.main(language, str(self._file), server)
            except Exception:  # noqa: BLE001
                traceback.print_exc(file=complaints)
                complaints.flush()
            finally:
                os._exit(1)
        return self

    @classmethod
    def spawn(cls, language: str, cwd: str, sockets: Path) -> Self:
        """Starts a kernel that loads whatever is installed by now."""
        self = cls(language, cwd, sockets)
        python = [sys.executable, "-P", "-m", kernel.__name__]
        argv = [*python, language, str(self._file), str(os.getpid())]
        self._pid = directory.spawn_in(cwd, argv, os.environ | sandbox_env(), self._dir)
        return self

    def connect(self) -> asyncio.Future[int]:
        """Returns the process's future exit code. The other methods need this first."""
        context, loop = zmq.asyncio.Context.instance(), asyncio.get_running_loop()
        self._shell, self._iopub = context.socket(zmq.DEALER), context.socket(zmq.SUB)
        self._iopub.rcvhwm = kernel.QUEUE_LENGTH
        self._iopub.subscribe(b"")
        self._shell.connect(f"ipc://{self._dir}/socket-{PORTS['shell']}")
        self._iopub.connect(f"ipc://{self._dir}/socket-{PORTS['iopub']}")

        exited: asyncio.Future[int] = loop.create_future()
        pidfd = os.pidfd_open(self._pid)

        def reap() -> None:
            loop.remove_reader(pidfd)
            os.close(pidfd)
            self.signal(signal.SIGKILL)  # what its cells have started
            status, self._pid = os.waitpid(self._pid, 0)[1], 0
            shutil.rmtree(self._dir, ignore_errors=True)
            exited.set_result(os.waitstatus_to_exitcode(status))

        loop.add_reader(pidfd, reap)
        return exited

    def signal(self, number: int) -> None:
        """Signals the kernel's process group, once it has made one."""
        if self._pid:
            try:
                os.killpg(directory.group_of(self._pid, self._dir), number)
            except ProcessLookupError:
                os.kill(self._pid, number)

    async def send(self, kind: str, content: Message, metadata: Message) -> str:
        """Returns the id that the kernel's messages about this request carry."""
        # Its replies repeat what it publishes.
        with suppress(zmq.Again):
            while True:
                await self._shell.recv_multipart(zmq.NOBLOCK)
        message = self._session.msg(kind, content, metadata=metadata)
        await self._shell.send_multipart(self._session.serialize(message))
        return str(message["msg_id"])

    async def receive(self) -> Message:
        """Returns the next message that the kernel publishes."""
        _, frames = self._session.feed_identities(await self._iopub.recv_multipart())
        # Session would parse every date, which takes longer than all the rest.
        header, parent, _, content = (
            json.loads(frame.decode(errors="replace")) for frame in frames[1:5]
        )
        return {"type": header["msg_type"], "about": parent.get("msg_id"), **content}

    def close(self) -> None:
        self._shell.close(linger=0)
        self._iopub.close(linger=0)
