"""Files and git through the asynchronous SDK, which streams its watches."""

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any

import httpx
import pytest
from e2b import (
    AsyncSandbox,
    FileNotFoundException,
    FilesystemEventType,
    GitUpstreamException,
    InvalidArgumentException,
)
from support import ODD_NAMES, PATIENCE

pytestmark = pytest.mark.anyio


async def test_files(box: AsyncSandbox, home: str) -> None:
    files, blob = box.files, os.urandom(1 << 20)

    async def chunks() -> AsyncIterator[bytes]:
        yield blob
        yield blob

    await files.write(f"{home}/blob", chunks(), gzip=True)
    stream = await files.read(f"{home}/blob", format="stream")
    assert b"".join([chunk async for chunk in stream]) == blob * 2
    assert await files.make_dir(f"{home}/a")
    await files.write_files(
        [{"path": f"{home}/a/{name}", "data": name} for name in ODD_NAMES]
    )
    await files.rename(f"{home}/a", f"{home}/b")
    assert [
        await files.read(entry.path) for entry in await files.list(f"{home}/b")
    ] == sorted(ODD_NAMES)
    await files.remove(f"{home}/b")
    assert not await files.exists(f"{home}/b")
    with pytest.raises(FileNotFoundException):
        await files.get_info(f"{home}/b")
    with pytest.raises(FileNotFoundException):
        await files.read(f"{home}/b")
    with pytest.raises(InvalidArgumentException):
        await files.read(home)


async def test_owner_and_signed_urls(box: AsyncSandbox, home: str) -> None:
    path = f"{home}/signed"
    async with httpx.AsyncClient(timeout=PATIENCE) as client:
        await client.post(box.upload_url(path, user="root"), files={"file": b"text"})
        assert (await box.files.get_info(path)).owner == "root"
        assert (await client.get(box.download_url(path))).text == "text"
        expired = box.download_url(path, use_signature_expiration=-10)
        assert (await client.get(expired)).json() == {
            "code": 401,
            "message": "signature is already expired",
        }


async def test_watch(box: AsyncSandbox, home: str) -> None:
    events: asyncio.Queue[Any] = asyncio.Queue()
    watch = await box.files.watch_dir(
        home, events.put_nowait, recursive=True, timeout=0
    )
    await box.commands.run("mkdir -p a/b && touch a/b/file", cwd=home)
    while (event := await asyncio.wait_for(events.get(), PATIENCE)).name != "a/b/file":
        pass
    assert event.type == FilesystemEventType.CREATE
    await watch.stop()
    with pytest.raises(FileNotFoundException):
        await box.files.watch_dir(f"{home}/missing", events.put_nowait)


async def test_git(box: AsyncSandbox, home: str) -> None:
    git, one, two = box.git, f"{home}/one", f"{home}/two"
    await git.init(one, initial_branch="main")
    await box.files.write(f"{one}/file", "text")
    await git.add(one)
    await git.commit(one, "first", author_name="Test", author_email="test@example.com")
    with pytest.raises(GitUpstreamException):
        await git.pull(one)
    await git.clone(one, two)
    await git.create_branch(two, "topic")
    await git.push(two, remote="origin", branch="topic")
    assert (await git.branches(one)).branches == ["main", "topic"]
