"""A context is a language, a directory and one kernel after another. It runs one cell at a time."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

from .connection import Connection, KernelDied
from .events import Event, error_event, event_of, output_event
from .kernel import LANGUAGES
from .process import KernelProcess, Message
from .sandbox import Env

Emit = Callable[[Event], Awaitable[None]]


class Context:
    def __init__(self, process: KernelProcess, sockets: Path) -> None:
        self.id = str(uuid.uuid4())
        self.language, self.cwd = process.language, process.cwd
        self._sockets = sockets
        self._kernel = Connection(process)
        self._turn = asyncio.Lock()
        self._removed = False
        self._loss_known = False  # some caller has been told of the kernel's end

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def ready(self) -> None:
        await self._kernel.ready()

    async def warm_up(self) -> None:
        async with self._turn:
            await self.ready()
            await self._kernel.execute(LANGUAGES[self.language].warm_up, {}, None)

    async def execute(self, code: str, env: Env, emit: Emit) -> None:
        """Runs a cell in its turn. If it is cancelled, it first interrupts the cell."""

        async def relay(message: Message) -> None:
            if event := event_of(message):
                await emit(event)

        async with self._turn:
            if self._removed:
                return await emit(error_event("KernelDied", "the context was removed"))
            if self._kernel.exited.done():
                if not self._loss_known:
                    lost = "This context's kernel had ended, so its state is lost.\n"
                    await emit(output_event("stderr", lost))
                self._replace_kernel()
            kernel = self._kernel
            try:
                await kernel.ready()
                await kernel.execute(code, env, relay)
            except KernelDied as death:
                self._loss_known = kernel is self._kernel
                await emit(error_event("KernelDied", str(death)))
            except asyncio.CancelledError:
                if not await kernel.interrupt():
                    await kernel.kill()
                raise

    def _replace_kernel(self) -> None:
        if self._kernel.exited.done() and not self._removed:
            process = KernelProcess.spawn(self.language, self.cwd, self._sockets)
            self._kernel, self._loss_known = Connection(process), False

    async def restart(self) -> None:
        await self._kernel.kill()
        self._replace_kernel()
        await self.ready()

    async def remove(self) -> None:
        self._removed = True
        await self._kernel.kill()
