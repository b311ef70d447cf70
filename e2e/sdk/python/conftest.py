import uuid
from collections.abc import Iterator

import pytest
from e2b import AsyncSandbox, Sandbox
from support import PATIENCE, new_sandbox, serve


@pytest.fixture(scope="session")
def run_id() -> str:
    """Tells this run's sandboxes from those of other tests on the same stack."""
    return uuid.uuid4().hex


@pytest.fixture(scope="session")
def sandbox(run_id: str) -> Iterator[Sandbox]:
    metadata = {"run": run_id, "odd key": "a b&c=d%20é+"}
    envs = {"GREETING": 'it\'s "$HOME"\n日本', "LAYER": "sandbox"}
    with new_sandbox(metadata=metadata, envs=envs) as shared:
        yield shared


@pytest.fixture(scope="session")
def port(sandbox: Sandbox) -> int:
    """The port of server.py in the shared sandbox."""
    serve(sandbox, 8000)
    return 8000


@pytest.fixture
def home(sandbox: Sandbox) -> str:
    """An empty directory in the shared sandbox."""
    path = f"/home/user/{uuid.uuid4().hex}"
    sandbox.files.make_dir(path)
    return path


@pytest.fixture(scope="session")
def anyio_backend() -> str:
    return "asyncio"


@pytest.fixture
async def box(sandbox: Sandbox) -> AsyncSandbox:
    """The shared sandbox, through the asynchronous SDK."""
    return await AsyncSandbox.connect(sandbox.sandbox_id, request_timeout=PATIENCE)
