"""docs/reference/e2b.md must say what yurt does with every public call of the installed SDK."""

import inspect
import re
from enum import Enum
from pathlib import Path

import e2b

DOC = Path(__file__).parents[3] / "docs" / "reference" / "e2b.md"


def public_classes() -> set[type]:
    """The exported classes, and those that their calls and properties hand out."""
    found: set[type] = set()
    waiting = [getattr(e2b, name) for name in e2b.__all__]
    while waiting:
        item = waiting.pop()
        if (
            not inspect.isclass(item)
            or not item.__module__.startswith("e2b.")
            or item in found
        ):
            continue
        if issubclass(item, (Exception, Enum, dict)):
            continue
        found.add(item)
        for _, member in public_members(item):
            function = member.fget if isinstance(member, property) else member
            returned = getattr(function, "__annotations__", {}).get("return")
            if isinstance(returned, str):
                returned = inspect.unwrap(function).__globals__.get(returned)
            waiting.append(returned)
    return found


def public_members(owner: type) -> list[tuple[str, object]]:
    return [
        (name, member) for name, member in inspect.getmembers(owner) if name[0] != "_"
    ]


def public_calls() -> set[str]:
    calls = {name for name in e2b.__all__ if inspect.isfunction(getattr(e2b, name))}
    for owner in public_classes():
        prefix = owner.__name__.removeprefix("Async")
        calls |= {
            f"{prefix}.{name}"
            for name, member in public_members(owner)
            if inspect.isroutine(member)
        }
    return calls


def documented_calls() -> list[str]:
    """Reads rows such as: | `Class` | `call`, `call` | supported | note |"""
    calls = []
    for line in (
        DOC.read_text().split("\n## Every call\n")[1].split("\n## ")[0].splitlines()
    ):
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if cells and "`" in cells[1]:
            owners, names, status, note = cells
            assert status in {"supported", "different", "unsupported"}, line
            assert note or status != "different", f"say how: {line}"
            for prefix in [f"{owner}." for owner in re.findall(r"`(\w+)`", owners)] or [
                ""
            ]:
                calls += [prefix + name for name in re.findall(r"`(\w+)`", names)]
    return calls


def test_the_list_is_exactly_the_sdks() -> None:
    public, documented = public_calls(), documented_calls()
    assert {"Sandbox.kill", "Filesystem.read", "TemplateBuilder.run_cmd"} <= public
    assert sorted(public - set(documented)) == [], (
        "calls that docs/reference/e2b.md lacks"
    )
    assert sorted(set(documented) - public) == [], "calls that the SDK does not have"
    assert len(documented) == len(public), "a call is listed twice"


def test_the_version_is_named() -> None:
    for pins in Path(__file__).parent.glob("requirements-*.txt"):
        [version] = re.findall(r"^e2b==(.*)$", pins.read_text(), re.MULTILINE)
        assert version in DOC.read_text()
