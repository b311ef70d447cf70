"""Starts the server, with a warm kernel for each of the common languages."""

import asyncio
import os
import tempfile
from pathlib import Path

from .process import KernelProcess
from .server import serve

# Every sandbox pays in memory for these. Another language gets its kernel with its first cell.
WARM = ("python", "bash", "javascript")

sockets = Path(tempfile.mkdtemp(prefix="yurt-interpreter-", dir="/dev/shm"))
# Before there is any thread or event loop.
forked = [KernelProcess.fork(language, os.getcwd(), sockets) for language in WARM]
asyncio.run(serve(forked, sockets))
