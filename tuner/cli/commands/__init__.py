"""The Click commands. Each imports its implementation when it runs, so `--help` is fast."""
