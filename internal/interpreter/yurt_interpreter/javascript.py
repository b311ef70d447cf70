"""The JavaScript and TypeScript kernels. Their cells run in node.cjs."""

import json
from dataclasses import asdict
from pathlib import Path

from .wrapper import Cell, CellError, Child, WrapperKernel

PROGRAM = str(Path(__file__).with_name("node.cjs"))


class JavaScriptKernel(WrapperKernel):
    language_info = {"name": "javascript", "file_extension": ".js"}  # noqa: RUF012
    warm_up = "process.exit()"

    def start_child(self) -> Child:
        node = ["/usr/bin/node", "--disable-warning=ExperimentalWarning", PROGRAM]
        language = self.language_info["name"]
        return Child(lambda answers, _errors: [*node, language, str(answers)])

    def run(self, child: Child, cell: Cell) -> dict[str, object] | None:
        child.send(json.dumps(asdict(cell)))
        answer = json.loads(child.receive())
        if error := answer.get("error"):
            raise CellError(error["name"], error["value"], error["traceback"])
        result: dict[str, object] | None = answer.get("result")
        return result


class TypeScriptKernel(JavaScriptKernel):
    language_info = {"name": "typescript", "file_extension": ".ts"}  # noqa: RUF012
