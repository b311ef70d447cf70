import pytest
from e2b import (
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    TimeoutException,
)
from support import PATIENCE, eventually, sh, start


def alive(sandbox: Sandbox, pid: int | str) -> bool:
    return sandbox.files.exists(f"/proc/{pid}")


def test_streams_and_exit_code(sandbox: Sandbox) -> None:
    out: list[str] = []
    err: list[str] = []
    with pytest.raises(CommandExitException) as failed:
        script = "echo 日本; echo err >/dev/stderr; exit 7"
        sandbox.commands.run(script, on_stdout=out.append, on_stderr=err.append)
    assert (failed.value.exit_code, failed.value.stdout) == (7, "日本\n")
    assert ("".join(out), "".join(err)) == ("日本\n", "err\n")


def test_user_directory_and_environment(sandbox: Sandbox, home: str) -> None:
    script = "echo $(whoami) $HOME $PWD $LAYER"
    assert sh(sandbox, script) == "user /home/user /home/user sandbox"
    options = {"user": "root", "cwd": home, "envs": {"LAYER": "call"}}
    assert sh(sandbox, script, **options) == f"root /root {home} call"
    assert (
        sh(sandbox, "sudo -n whoami; nice; cat /proc/self/oom_score_adj")
        == "root\n0\n0"
    )


def test_commands_that_cannot_start(sandbox: Sandbox) -> None:
    with pytest.raises(CommandExitException) as missing:
        sh(sandbox, "no-such-program")
    assert missing.value.exit_code == 127
    with pytest.raises(InvalidArgumentException, match="/no/such"):
        sh(sandbox, "true", cwd="/no/such")
    with pytest.raises(AuthenticationException, match="nobody-at-all"):
        sh(sandbox, "true", user="nobody-at-all")


def test_standard_input(sandbox: Sandbox) -> None:
    assert sh(sandbox, "cat") == ""
    cat = sandbox.commands.run("cat", background=True, stdin=True, timeout=PATIENCE)
    sandbox.commands.send_stdin(cat.pid, "one ")
    sandbox.commands.stream_input(cat.pid, ["two ", b"three "])
    cat.send_stdin(b"four")
    cat.close_stdin()
    assert cat.wait().stdout == "one two three four"
    with pytest.raises(NotFoundException):
        sandbox.commands.send_stdin(cat.pid, "late")
    for chunks in [["late"], []]:
        with pytest.raises(NotFoundException):
            sandbox.commands.stream_input(cat.pid, chunks)
    with pytest.raises(NotFoundException):
        sandbox.commands.close_stdin(cat.pid)


def test_list_disconnect_and_reconnect(sandbox: Sandbox) -> None:
    first = start(
        sandbox, "echo before; read line; echo $line", stdin=True, envs={"A": "b"}
    )
    first.disconnect()
    [listed] = [p for p in sandbox.commands.list() if p.pid == first.pid]
    assert (listed.cmd, listed.envs) == ("/bin/bash", {"A": "b"})
    second = sandbox.commands.connect(first.pid, timeout=PATIENCE)
    sandbox.commands.send_stdin(first.pid, "after\n")
    assert second.wait().stdout == "after\n"
    assert first.pid not in [p.pid for p in sandbox.commands.list()]
    with pytest.raises(NotFoundException):
        sandbox.commands.connect(999_999)


def test_kill_takes_daemons_too(sandbox: Sandbox, home: str) -> None:
    daemon = "sudo setsid -f sh -c 'echo $$ >new; mv new pid; exec sleep 600' >/dev/null 2>&1"
    handle = start(sandbox, f"{daemon}; echo; sleep 600", cwd=home)
    eventually(lambda: sandbox.files.exists(f"{home}/pid"))
    pid = sandbox.files.read(f"{home}/pid").strip()
    assert alive(sandbox, pid)
    with pytest.raises(SandboxException, match="takes no input"):
        handle.send_stdin("text")
    assert handle.kill() is True
    with pytest.raises(CommandExitException) as killed:
        handle.wait()
    assert killed.value.exit_code == -1
    eventually(lambda: not alive(sandbox, pid))
    assert sandbox.commands.kill(handle.pid) is False


def test_normal_end_leaves_background_children(sandbox: Sandbox) -> None:
    pid = sh(sandbox, "sleep 600 & echo $!")
    sh(sandbox, f"kill {pid}")  # which fails if it has gone
    eventually(lambda: not alive(sandbox, pid))  # and so it was reaped


def test_timeout_kills(sandbox: Sandbox) -> None:
    with pytest.raises(TimeoutException):
        sh(sandbox, "sleep 600 # timed", timeout=2)
    eventually(lambda: not any("timed" in p.args[-1] for p in sandbox.commands.list()))


def test_a_followers_timeout_spares_the_command(sandbox: Sandbox) -> None:
    handle = start(sandbox, "echo; sleep 600")
    with pytest.raises(TimeoutException):
        sandbox.commands.connect(handle.pid, timeout=1).wait()
    assert handle.kill()


def test_much_output_arrives_whole(sandbox: Sandbox) -> None:
    assert sh(sandbox, "seq 300000").split() == [str(n) for n in range(1, 300001)]


def test_terminal(sandbox: Sandbox, home: str) -> None:
    terminal = sandbox.pty.create(
        PtySize(rows=30, cols=100), cwd=home, timeout=PATIENCE
    )
    terminal.disconnect()
    terminal = sandbox.pty.connect(terminal.pid, timeout=PATIENCE)
    screen = b""

    def expect(text: str) -> None:
        nonlocal screen
        while text.encode() not in screen:
            screen += next(output)[2]

    output = iter(terminal)
    # The program that prints is the one that Ctrl-C is for. A shell that is about to
    # start a program catches the signal, and the program then never gets it.
    sandbox.pty.send_stdin(
        terminal.pid, b"stty size; echo $PWD-$((1+1)) >said; tail -f said\n"
    )
    expect("30 100")
    expect(f"{home}-2")
    sandbox.pty.resize(terminal.pid, PtySize(rows=40, cols=120))
    sandbox.pty.send_stdin(terminal.pid, b"\x03")
    sandbox.pty.stream_input(terminal.pid, [b"stty size; ", b"exit 3\n"])
    expect("40 120")
    with pytest.raises(CommandExitException) as ended:
        terminal.wait()
    assert ended.value.exit_code == 3


def test_terminal_kill(sandbox: Sandbox) -> None:
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
    assert [sandbox.pty.kill(terminal.pid), sandbox.pty.kill(terminal.pid)] == [
        True,
        False,
    ]
    with pytest.raises(NotFoundException):
        sandbox.pty.resize(terminal.pid, PtySize(rows=1, cols=1))
