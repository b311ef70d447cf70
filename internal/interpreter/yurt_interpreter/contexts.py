"""All contexts, and the default one of each language."""

import os
from pathlib import Path

from . import directory
from .context import Context
from .kernel import LANGUAGES
from .process import KernelProcess

MAX_CONTEXTS = 32
ALIASES = {"js": "javascript", "ts": "typescript"}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def language_named(name: str | None) -> str:
    language = (name or "python").strip().lower()
    language = ALIASES.get(language, language)
    if language not in LANGUAGES:
        offered = ", ".join(LANGUAGES)
        raise Refusal(400, f"not supported by yurt: language {name!r}; use {offered}")
    return language


class Contexts:
    def __init__(self, processes: list[KernelProcess], sockets: Path) -> None:
        self._sockets, self._home = sockets, os.getcwd()
        self._defaults = {p.language: Context(p, sockets) for p in processes}
        self._by_id = {context.id: context for context in self._defaults.values()}

    def all(self) -> list[Context]:
        return list(self._by_id.values())

    def find(self, context_id: str) -> Context:
        if context_id not in self._by_id:
            raise Refusal(404, f"there is no context {context_id!r}")
        return self._by_id[context_id]

    def default(self, language: str | None) -> Context:
        language = language_named(language)
        context = self._defaults.get(language)
        if not context or context.id not in self._by_id:
            self._defaults[language] = self.create(language, None)
        return self._defaults[language]

    def create(self, language: str | None, cwd: str | None) -> Context:
        language = language_named(language)
        cwd = cwd or self._home
        if len(self._by_id) >= MAX_CONTEXTS:
            raise Refusal(409, f"there are {MAX_CONTEXTS} contexts; remove one first")
        try:
            cwd = os.path.join(self._home, os.path.expanduser(cwd))
            directory.prepare(cwd)
        except (OSError, ValueError) as error:
            raise Refusal(400, f"cwd {cwd!r} cannot be a directory: {error}") from None
        process = KernelProcess.spawn(language, cwd, self._sockets)
        context = Context(process, self._sockets)
        self._by_id[context.id] = context
        return context

    async def remove(self, context: Context) -> None:
        self._by_id.pop(context.id, None)
        await context.remove()
