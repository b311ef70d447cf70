"""Python's values as JSON, beside their text: the `json`, `data` and `chart` of a result."""

import json
import math
from typing import Any

from IPython.core.formatters import BaseFormatter

from .pictures import CHART_TYPE, ChartFormatter

TABLE_TYPE = "application/vnd.yurt.table+json"
# A larger value has only its text, which is cut short. A cell may well end in a huge one.
MAX_TABLE_CELLS = 100_000
MAX_JSON_BYTES = 4 << 20


class TableFormatter(BaseFormatter):  # type: ignore[misc]
    format_type = TABLE_TYPE
    print_method = "_repr_yurt_table_"
    _return_type = dict


def add_formats(display: Any) -> None:
    tables = display.formatters[TABLE_TYPE] = TableFormatter(parent=display)
    # pandas 3 gives its class the shorter name.
    for module in ("pandas.core.frame", "pandas"):
        tables.for_type_by_name(module, "DataFrame", columns)
    display.formatters[CHART_TYPE] = ChartFormatter(parent=display)
    for kind in (dict, list):
        display.formatters["application/json"].for_type(kind, as_json)


def as_json(value: object) -> object:
    size = 0
    try:
        for piece in json.JSONEncoder(allow_nan=False).iterencode(value):
            if (size := size + len(piece)) > MAX_JSON_BYTES:
                return None
    except (TypeError, ValueError, RecursionError):
        return None
    return value


def columns(table: Any) -> dict[str, list[object]] | None:
    if table.size > MAX_TABLE_CELLS:
        return None
    return {
        str(name): [
            None if missing else plain(cell)
            for cell, missing in zip(column.tolist(), column.isna(), strict=True)
        ]
        for name, column in table.items()
    }


def plain(cell: Any) -> object:
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if hasattr(cell, "isoformat"):
        return cell.isoformat()
    return str(cell) if as_json(cell) is None else cell
