"""Speed and memory, measured on whole processes. Run one as `python -m benchmarks.<name>`."""
