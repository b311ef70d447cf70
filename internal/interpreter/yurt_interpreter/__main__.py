"""Starts the server, with a warm kernel for each language."""

import asyncio
import os
import tempfile
from pathlib import Path

from .kernel import LANGUAGES
from .process import KernelProcess
from .server import serve

sockets = Path(tempfile.mkdtemp(prefix="yurt-interpreter-", dir="/dev/shm"))
# Before there is any thread or event loop.
forked = [KernelProcess.fork(language, os.getcwd(), sockets) for language in LANGUAGES]
asyncio.run(serve(forked, sockets))
