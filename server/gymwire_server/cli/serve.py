"""`gymwire serve`, with one flag for each setting."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from gymwire_server.settings import Settings, SettingsError, container_of, load_settings, parse_text


def _option(name: str) -> click.Option:
    field = Settings.model_fields[name]
    flag = "--import" if name == "imports" else f"--{name.replace('_', '-')}"
    if field.annotation is bool:
        return click.Option([flag, name], is_flag=True, default=None, help=field.description)
    return click.Option([flag, name], multiple=container_of(name) is list, help=field.description)


@click.command(params=[_option(name) for name in Settings.model_fields])
@click.option("--config", type=click.Path(path_type=Path), envvar="GYMWIRE_CONFIG")
def serve(config: Path | None, **given: Any) -> None:
    """Run a server."""
    from gymwire_server.front.server import run

    try:
        flags = {
            name: list(value) if isinstance(value, tuple) else parse_text(name, str(value), f"--{name}")
            for name, value in given.items()
            if value not in (None, ())
        }
        run(
            load_settings(config, os.environ, flags), lambda address, _: click.echo(f"listening on {address}")
        )
    except SettingsError as error:
        raise click.ClickException(str(error)) from None
