"""Mounts a FUSE file system that has only a root, of mode 0751, and serves it in the background."""

import errno
import os
import socket
import struct
import subprocess
import sys

GETATTR, INIT = 3, 26


def mount(path: str) -> int:
    ours, theirs = socket.socketpair()
    subprocess.run(
        ["fusermount3", path],
        env={**os.environ, "_FUSE_COMMFD": str(theirs.fileno())},
        pass_fds=[theirs.fileno()],
        check=True,
    )
    return socket.recv_fds(ours, 1, 1)[1][0]


def serve(device: int) -> None:
    replies = {
        INIT: struct.pack("II56x", 7, 31),
        GETATTR: struct.pack("16xQ52xIIII12x", 1, 0o40751, 2, os.getuid(), os.getgid()),
    }
    while True:
        operation, request = struct.unpack_from("4xIQ", os.read(device, 1 << 20))
        body = replies.get(operation, b"")
        error = 0 if body else -errno.ENOSYS
        os.write(device, struct.pack("IiQ", 16 + len(body), error, request) + body)


device = mount(sys.argv[1])
if os.fork() == 0:
    serve(device)
