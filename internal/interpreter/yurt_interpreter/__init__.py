"""The server behind E2B's `run_code`, and its Jupyter kernels. See docs/using/interpreter.md."""
