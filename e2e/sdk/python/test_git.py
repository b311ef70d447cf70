import pytest
from e2b import GitAuthException, GitUpstreamException, Sandbox


def test_from_init_to_pull(sandbox: Sandbox, home: str) -> None:
    git, files = sandbox.git, sandbox.files
    origin, one, two = f"{home}/origin.git", f"{home}/one", f"{home}/two"
    git.configure_user("Test", "test@example.com")
    git.init(origin, bare=True, initial_branch="main")
    git.init(one, initial_branch="main")
    git.set_config("pull.ff", "only", scope="local", path=one)
    assert git.get_config("pull.ff", scope="local", path=one) == "only"

    files.write(f"{one}/file", "first")
    assert not git.status(one).is_clean
    git.add(one)
    git.commit(one, "it's the first")
    with pytest.raises(GitUpstreamException):
        git.pull(one)
    git.remote_add(one, "origin", origin)
    assert git.remote_get(one, "origin") == origin
    git.push(one, remote="origin", branch="main")

    git.clone(origin, two)
    files.write(f"{two}/file", "second")
    git.add(two)
    git.commit(two, "second")
    git.push(two)
    git.pull(one)
    assert files.read(f"{one}/file") == "second"

    git.create_branch(one, "topic")
    assert git.branches(one).current_branch == "topic"
    git.reset(one, mode="hard", target="HEAD~")
    files.write(f"{one}/file", "scribble")
    git.restore(one, ["file"])
    assert files.read(f"{one}/file") == "first"
    git.checkout_branch(one, "main")
    git.delete_branch(one, "topic")
    assert git.branches(one).branches == ["main"]


def test_credentials(sandbox: Sandbox, home: str, port: int) -> None:
    with pytest.raises(GitAuthException):
        sandbox.git.clone(f"http://127.0.0.1:{port}/locked.git", f"{home}/clone")
    sandbox.git.dangerously_authenticate("name", "word", host="git.example")
    assert "name:word@git.example" in sandbox.files.read(".git-credentials")
