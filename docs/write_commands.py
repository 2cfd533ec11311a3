"""Writes docs/commands.md from each command's --help: python docs/write_commands.py"""

from pathlib import Path

import click

from tuner.cli.main import cli

OUTPUT_PATH = Path(__file__).with_name("commands.md")
HEADER = """\
# Commands

Written from `--help` by `python docs/write_commands.py`.

Progress goes to standard error. The exit status is 0 when done, 1 on failure, 2 for bad usage or
input, and 128 + n after signal n.

## Shell completion

| Shell | Add to its start-up file |
| --- | --- |
| bash | `eval "$(_CATDOG_TUNE_COMPLETE=bash_source catdog-tune)"` |
| zsh | `eval "$(_CATDOG_TUNE_COMPLETE=zsh_source catdog-tune)"` |
| fish | `_CATDOG_TUNE_COMPLETE=fish_source catdog-tune \\| source` |
"""


def render_reference() -> str:
    root = click.Context(cli, info_name="catdog-tune", terminal_width=100, max_content_width=100)
    parts = [HEADER, f"## catdog-tune\n\n```text\n{cli.get_help(root)}\n```\n"]
    for name, command in cli.commands.items():
        text = command.get_help(click.Context(command, root, name))
        parts.append(f"## {name}\n\n```text\n{text}\n```\n")
    return "\n".join(parts)


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
