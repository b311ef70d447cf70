import io
import os
from collections.abc import Iterator
from typing import Any

import httpx
import pytest
from e2b import (
    AuthenticationException,
    FileNotFoundException,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    Sandbox,
)
from support import ODD_NAMES, PATIENCE, eventually, sh, web


@pytest.mark.parametrize("options", [{}, {"gzip": True}, {"use_octet_stream": True}])
def test_text_bytes_and_streams(
    sandbox: Sandbox, home: str, options: dict[str, Any]
) -> None:
    files, path, blob = sandbox.files, f"{home}/new/file", os.urandom(1_500_000)
    written = files.write(path, "héllo", **options)
    assert (written.name, written.path, written.type) == ("file", path, FileType.FILE)
    assert files.read(path) == "héllo"
    files.write(path, blob, **options)
    assert files.read(path, format="bytes", gzip=True) == blob
    files.write(path, io.BytesIO(blob[::-1]), **options)
    assert b"".join(files.read(path, format="stream")) == blob[::-1]
    files.write(path, "", **options)
    assert files.read(path) == ""


def test_odd_names_alone_and_many_at_once(sandbox: Sandbox, home: str) -> None:
    files = sandbox.files
    files.write_files(
        [{"path": f"{home}/many/{name}", "data": name} for name in ODD_NAMES]
    )
    assert [entry.name for entry in files.list(f"{home}/many")] == sorted(ODD_NAMES)
    for name in [*ODD_NAMES, "100%22"]:
        files.write(f"{home}/{name}", name)
        assert files.rename(f"{home}/{name}", f"{home}/to/{name}").name == name
        assert files.read(f"{home}/to/{name}") == name
        assert web.get(sandbox.download_url(f"{home}/to/{name}")).text == name


def test_proc_and_sys_read_whole(sandbox: Sandbox) -> None:
    for path in ["/proc/version", "/proc/crypto", "/sys/class/net/lo/mtu"]:
        assert sandbox.files.read(path).strip() == sh(sandbox, f"cat {path}") != ""


def test_stat_and_list(sandbox: Sandbox, home: str) -> None:
    files = sandbox.files
    sh(
        sandbox,
        "mkdir -p a/b; printf 12345 >a/f; chmod 640 a/f; ln -s a/f link",
        cwd=home,
    )
    info = files.get_info(f"{home}/a/f")
    assert (info.size, info.mode, info.permissions) == (5, 0o640, "-rw-r-----")
    assert (info.owner, info.group, info.type) == ("user", "user", FileType.FILE)
    assert files.get_info(f"{home}/link").symlink_target == f"{home}/a/f"
    assert [entry.name for entry in files.list(home)] == ["a", "link"]
    assert [entry.name for entry in files.list(home, depth=2)] == [
        "a",
        "b",
        "f",
        "link",
    ]


def test_make_rename_remove(sandbox: Sandbox, home: str) -> None:
    files = sandbox.files
    assert [files.make_dir(f"{home}/a/b"), files.make_dir(f"{home}/a/b")] == [
        True,
        False,
    ]
    other_file_system = f"/dev/shm/{os.path.basename(home)}"
    files.rename(f"{home}/a", other_file_system)
    files.rename(other_file_system, f"{home}/c")
    assert files.get_info(f"{home}/c/b").owner == "user"
    for _ in range(2):
        files.remove(f"{home}/c")
    assert files.list(home) == []
    assert files.exists(home) and not files.exists(f"{home}/c")


def test_user_decides_home_and_owner(sandbox: Sandbox) -> None:
    files = sandbox.files
    assert files.write("mine/file", "").path == "/home/user/mine/file"
    assert files.write("~/mine/file", "", user="root").path == "/root/mine/file"
    owners = sh(
        sandbox, "stat -c %U /home/user/mine{,/file} /root/mine{,/file}", user="root"
    )
    assert owners.split() == ["user", "user", "root", "root"]


def test_metadata_is_replaced_by_each_upload(sandbox: Sandbox, home: str) -> None:
    files, path = sandbox.files, f"{home}/file"
    assert files.write(path, "", metadata={"a": "1", "b": "2"}).metadata == {
        "a": "1",
        "b": "2",
    }
    files.write(path, "", metadata={"c": "3"})
    assert files.get_info(path).metadata == {"c": "3"}


def test_failures(sandbox: Sandbox, home: str) -> None:
    files, missing = sandbox.files, f"{home}/missing"
    for call in [files.read, files.get_info, files.list, files.watch_dir]:
        with pytest.raises(FileNotFoundException):
            call(missing)
    with pytest.raises(FileNotFoundException):
        files.rename(missing, f"{home}/to")
    for call in [files.list, files.make_dir, files.watch_dir]:
        with pytest.raises(InvalidArgumentException):
            call("/etc/passwd")
    with pytest.raises(InvalidArgumentException):
        files.read(home)
    with pytest.raises(InvalidArgumentException):
        files.write(home, os.urandom(4 << 20))
    with pytest.raises(AuthenticationException):
        files.write(missing, "", user="nobody-at-all")
    with pytest.raises(AuthenticationException):
        files.list(home, user="nobody-at-all")
    with pytest.raises(InvalidArgumentException):
        files.write("/etc/passwd/file", "")
    with pytest.raises(InvalidArgumentException):
        files.remove("")
    with pytest.raises(InvalidArgumentException):
        files.rename("", "/tmp/home")


@pytest.mark.parametrize("keys", [1, 50])
def test_the_most_metadata_fits(sandbox: Sandbox, home: str, keys: int) -> None:
    files, path = sandbox.files, f"{home}/file"
    metadata = {f"key{n:02}": "x" * (4000 // keys - 26 - 5) for n in range(keys)}
    files.write(path, "old", metadata=metadata)
    assert files.get_info(path).metadata == metadata
    with pytest.raises(InvalidArgumentException, match="4000"):
        files.write(path, "new", metadata={**metadata, "a": "b"})
    assert files.read(path) == "old"


def test_an_upload_that_breaks_off_changes_nothing(sandbox: Sandbox, home: str) -> None:
    files, path = sandbox.files, f"{home}/file"
    files.write(path, "old")

    def agent_is_writing() -> bool:
        return f"{home}/" in sh(sandbox, "sudo ls -l /proc/1/fd || true")

    def chunks() -> Iterator[bytes]:
        yield bytes(2 << 20)
        eventually(agent_is_writing)
        raise OSError("the source failed")

    with pytest.raises(Exception, match="the source failed"):
        files.write(path, chunks())
    eventually(lambda: not agent_is_writing())
    assert sh(sandbox, "ls -A", cwd=home) == "file"
    assert files.read(path) == "old"


@pytest.mark.parametrize("recursive", [False, True])
def test_watch(sandbox: Sandbox, home: str, recursive: bool) -> None:
    sandbox.files.write(f"{home}/sub/file", "old")
    watch = sandbox.files.watch_dir(home, recursive=recursive, include_entry=True)
    sandbox.files.write(f"{home}/sub/file", "new")
    sh(sandbox, "echo >a; chmod 600 a; mv a b; rm b", cwd=home)
    events: list[Any] = []
    eventually(lambda: events.extend(watch.get_new_events()) or "REMOVE" in str(events))
    watch.stop()
    assert {event.type for event in events if event.name in "ab"} == set(
        FilesystemEventType
    )
    nested = [event for event in events if event.name == "sub/file"]
    assert {event.name for event in events} <= {"a", "b", "sub/file"}
    assert FilesystemEventType.CREATE not in [event.type for event in nested]
    assert (
        any(
            e.type == FilesystemEventType.WRITE and e.entry.name == "file"
            for e in nested
        )
        == recursive
    )


def test_signed_urls(sandbox: Sandbox, home: str) -> None:
    path = f"{home}/signed file"
    with httpx.Client(timeout=PATIENCE) as client:
        upload = sandbox.upload_url(path, user="root", use_signature_expiration=600)
        assert client.post(upload, files={"file": b"0123456789"}).status_code == 200
        assert sandbox.files.get_info(path).owner == "root"
        download = sandbox.download_url(path, use_signature_expiration=600)
        assert client.get(download).content == b"0123456789"
        assert client.get(download, headers={"Range": "bytes=2-4"}).content == b"234"
        for refused in [
            client.get(upload),
            client.post(download, files={"file": b""}),
            client.get(download.replace("signed", "other")),
            client.get(
                download.replace("signature_expiration=", "signature_expiration=1")
            ),
            client.get(download.split("&signature")[0]),
            client.get(sandbox.download_url(path, use_signature_expiration=-10)),
        ]:
            assert refused.status_code == 401, refused.url
