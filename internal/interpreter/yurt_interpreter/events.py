"""Turns Jupyter's messages into the lines that E2B's SDKs read."""

import re
import time
from typing import Any

from .formats import TABLE_TYPE
from .pictures import CHART_TYPE
from .process import Message

Event = dict[str, Any]

FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    TABLE_TYPE: "data",
    CHART_TYPE: "chart",
}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")


def event_of(message: Message) -> Event | None:
    match message["type"]:
        case "execute_input":
            count = message["execution_count"]
            return {"type": "number_of_executions", "execution_count": count}
        case "stream":
            return output_event(message["name"], message["text"])
        case "execute_result" | "display_data" | "update_display_data" as kind:
            return result_event(message["data"], is_main=kind == "execute_result")
        case "error":
            traceback = COLOUR.sub("", "\n".join(message["traceback"]))
            return error_event(message["ename"], message["evalue"], traceback)
    return None


def output_event(stream: str, text: str) -> Event:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error_event(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def result_event(data: dict[str, Any], is_main: bool) -> Event:
    event: Event = {"type": "result", "is_main_result": is_main}
    for media_type, value in data.items():
        if field := FIELDS.get(media_type):
            event[field] = value
        else:
            event.setdefault("extra", {})[media_type] = value
    # Programs written for E2B expect a string without its quotes.
    if isinstance(text := event.get("text"), str) and QUOTED.fullmatch(text):
        event["text"] = text[1:-1]
    return event
