"""Analyse a spreadsheet in the code interpreter, and bring back a table and a chart."""

import base64
from pathlib import Path

from e2b_code_interpreter import Result, Sandbox

SALES = """\
month,product,units,price
1,felt,12,60
1,lattice,9,40
1,rope,30,3
2,felt,10,60
2,lattice,14,40
2,rope,35,3
3,felt,20,60
3,lattice,20,40
3,rope,40,3
"""


def run(sandbox: Sandbox, code: str) -> list[Result]:
    """Runs a cell, as in a notebook. An agent would show the traceback to its model."""
    execution = sandbox.run_code(code)
    if execution.error:
        raise SystemExit(execution.error.traceback)
    return list(execution.results)


# The first sandbox on a node waits for its template to be built.
with Sandbox.create(request_timeout=600, timeout=600) as sandbox:
    sandbox.files.write("sales.csv", SALES)

    # Variables stay from one cell to the next.
    run(sandbox, "import pandas as pd; sales = pd.read_csv('sales.csv')")
    run(sandbox, "sales['revenue'] = sales.units * sales.price")

    # A DataFrame comes back as columns, and as HTML and text too.
    [table] = run(sandbox, "sales.groupby('product', as_index=False).revenue.sum()")
    for product, revenue in zip(table.data["product"], table.data["revenue"]):
        print(f"{product:8}{revenue:5,}")

    # A figure comes back as a PNG.
    [chart] = run(
        sandbox, "sales.pivot_table('revenue', 'month', 'product').plot.bar();"
    )
    Path("revenue.png").write_bytes(base64.b64decode(chart.png))
    print("The chart is in revenue.png")
