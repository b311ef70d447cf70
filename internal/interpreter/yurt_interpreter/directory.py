"""A context may work in any directory, as on E2B, whose kernels run as root."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .sandbox import Env, read

# Runs a command that passes every check of a file's permissions. It stays this user's, so the
# server can signal it. Without the secure bit, access(2) would answer as if it had no such right.
UNCHECKED = [
    "/usr/bin/sudo",
    "--non-interactive",
    "/usr/bin/setpriv",
    f"--reuid={os.getuid()}",
    f"--regid={os.getgid()}",
    "--init-groups",
    "--securebits=+no_setuid_fixup",
    "--inh-caps=+dac_override",
    "--ambient-caps=+dac_override",
]
AFTER_SUDO = [sys.executable, "-IS", str(Path(__file__).with_name("after_sudo.py"))]


def can_enter(path: str) -> bool:
    return os.path.isdir(path) and os.access(path, os.X_OK)


def prepare(path: str) -> None:
    """Makes the directory if it is missing. It raises OSError or ValueError if no kernel could work there."""
    with suppress(PermissionError):
        os.makedirs(path, exist_ok=True)
    if not can_enter(path):
        mkdir = [*UNCHECKED, "/usr/bin/mkdir", "--parents", "--", path]
        made = subprocess.run(mkdir, capture_output=True, check=False)
        if made.returncode != 0:
            raise OSError(made.stderr.decode(errors="replace").strip())


def spawn_in(path: str, argv: list[str], env: Env, private: Path) -> int:
    """Starts a program in a session of its own, and returns the child that ends as it does."""
    argv = ["/usr/bin/env", "-C", path, *argv]
    if not can_enter(path):
        (private / "env").write_text(json.dumps(env))
        argv = [*UNCHECKED, *AFTER_SUDO, f"{private}/env", f"{private}/group", *argv]
    return os.posix_spawn(argv[0], argv, env, setsid=True)


def group_of(child: int, private: Path) -> int:
    """Returns the process group of a program that spawn_in has started."""
    return int(read(private / "group") or child)
