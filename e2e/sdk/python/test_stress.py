"""Whatever the user's processes do, the agent answers."""

import pytest
from e2b import CommandExitException, NotEnoughSpaceException, Sandbox
from support import assert_answers, eventually, number, sh, start


def test_memory_hog_is_killed_and_told_why(sandbox: Sandbox) -> None:
    bystander = start(sandbox, "echo; sleep 600")
    with pytest.raises(CommandExitException, match="out of memory") as killed:
        sh(sandbox, "tail /dev/zero")
    assert "out of memory" in killed.value.error
    assert_answers(sandbox)
    assert bystander.kill()


def test_busy_loops(sandbox: Sandbox) -> None:
    busy = start(
        sandbox, "for i in $(seq 20); do while :; do :; done & done; echo; wait"
    )
    assert_answers(sandbox)
    assert busy.kill()


def test_fork_bomb(sandbox: Sandbox) -> None:
    # Its processes stay and try again, since the famous one-liner often dies out by itself.
    bomb = start(sandbox, "echo; exec perl -e 'while (1) { defined(fork) or sleep 1 }'")
    group = "/sys/fs/cgroup" + sandbox.files.read(
        f"/proc/{bomb.pid}/cgroup"
    ).strip().removeprefix("0::")
    eventually(
        lambda: (
            number(sandbox, f"{group}/pids.events", "max")
            or number(sandbox, f"{group}/memory.events", "oom_kill")
        )
    )
    assert_answers(sandbox)
    assert bomb.kill()
    eventually(lambda: not sandbox.files.exists(group))
    assert_answers(sandbox)


def test_full_disk(sandbox: Sandbox) -> None:
    sandbox.files.write("precious", "old")
    # Reserving blocks fills the disk without writing gigabytes.
    sh(
        sandbox,
        "fallocate -l 1T /filler; cat /dev/zero >/rest; sync; cat /dev/zero >>/rest; true",
        user="root",
    )
    for size in [400 << 10, 8 << 20]:
        with pytest.raises(NotEnoughSpaceException):
            sandbox.files.write("precious", bytes(size))
        assert sandbox.files.read("precious") == "old"
    assert_answers(sandbox)
    sandbox.files.remove("/filler")
    sandbox.files.write("precious", bytes(8 << 20))
