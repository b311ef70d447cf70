"""The Python kernel: IPython's, with the sandbox's environment and more formats."""

import asyncio
import io
import os
import random
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ipykernel.ipkernel import IPythonKernel

from .formats import add_formats
from .pictures import show_saved_images
from .sandbox import Env, Sandbox


class PythonKernel(IPythonKernel):  # type: ignore[misc]
    warm_up = f"__import__('{__name__}').python.load_libraries()"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # IPython sets these for a notebook. Here a program reads the output.
        for name in ("CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR"):
            os.environ.pop(name, None)
        # A script's exit() ends its cell, where IPython's would end the kernel.
        self.shell.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)
        self._sandbox = Sandbox()
        self._hidden: dict[str, str | None] = {}  # by the variables of a call
        add_formats(self.shell.display_formatter)
        show_saved_images()
        self.shell.events.register("pre_run_cell", self._before_cell)
        self.shell.events.register("post_run_cell", self._after_cell)

    @contextmanager
    def _cancel_on_sigint(self, cell: asyncio.Future[object]) -> Iterator[None]:
        """Interrupts a cell that awaits. ipykernel's version wakes neither an idle loop nor a busy cell."""
        loop = cell.get_loop()

        def interrupted(*_: object) -> None:
            if asyncio.current_task(loop) is cell:
                raise KeyboardInterrupt
            loop.call_soon_threadsafe(cell.cancel)

        before = signal.signal(signal.SIGINT, interrupted)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    def _before_cell(self, _info: object) -> None:
        self._after_cell(None)  # an interrupt may have cut the last one short
        if self._sandbox.was_cloned():
            reseed()
        os.environ.update(self._sandbox.new_env())
        call: Env = self.get_parent()["metadata"].get("env", {})
        self._hidden = {name: os.environ.get(name) for name in call}
        os.environ.update(call)
        time.tzset()

    def _after_cell(self, _result: object) -> None:
        for name, value in self._hidden.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._hidden = {}


def reseed() -> None:
    """Parts the process's own generators from those of the other clones."""
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(32), 32)


def load_libraries() -> None:
    """Does once, for the snapshot, what is slow the first time."""
    import pandas
    from IPython import get_ipython
    from IPython.display import display
    from matplotlib import pyplot

    table = pandas.read_csv(io.StringIO("x,y\n1,2\n3,4"))
    display(table)
    table.plot(title="y")
    pyplot.show()
    try:
        int("not a number")
    except ValueError:
        get_ipython().InteractiveTB.structured_traceback(*sys.exc_info())
