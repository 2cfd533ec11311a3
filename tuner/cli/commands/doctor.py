"""The `doctor` command."""

from dataclasses import asdict
from pathlib import Path

import click

from tuner.cli.options import json_option, print_json, run_dir_option

STATE_COLORS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@run_dir_option
@json_option
def doctor(run_dir: Path, as_json: bool) -> None:
    """Check the backend, devices, weights, cache and disk.

    Exits with status 1 if it finds a problem, such as a GPU that the backend cannot use.
    """
    from results.formatting import escape_control_characters
    from tuner.cli.diagnostics import run_checks

    checks = run_checks(run_dir)
    is_healthy = all(check.state != "problem" for check in checks)
    if as_json:
        print_json({"ok": is_healthy, "checks": [asdict(check) for check in checks]})
    else:
        name_width = max(len(check.name) for check in checks)
        for check in checks:
            styled_state = click.style(f"{check.state:7}", fg=STATE_COLORS[check.state], bold=True)
            detail = escape_control_characters(check.detail)
            click.echo(f"{styled_state}  {check.name:{name_width}}  {detail}")
    if not is_healthy:
        raise SystemExit(1)
