"""`gymwire serve`, with one flag for each setting."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from typing import Any

import click

from gymwire_server.loading import collector_paused

_METAVARS = {
    "host": "HOST",
    "imports": "MODULE",
    "token": "TOKEN",
    "snapshot_key": "KEY",
    "allow_wrappers": "MODULE:CLASS",
    "log_format": "FORMAT",
    "log_level": "LEVEL",
}
_METAVARS_BY_ENDING = {"port": "PORT", "seconds": "SECONDS", "timeout": "SECONDS", "bytes": "SIZE"}


def flag_of(name: str) -> str:
    return "--import" if name == "imports" else f"--{name.replace('_', '-')}"


def default_text(name: str) -> str:
    """A setting's default as a person would write it; empty if it has none."""
    from gymwire_server.settings import MIB, Settings

    default = Settings.model_fields[name].default
    if isinstance(default, list):
        return ",".join(default)
    if default is None or isinstance(default, dict):
        return ""
    if name.endswith("_bytes") and default % MIB == 0:
        return f"{default // MIB}MiB"
    return str(default).lower()


def _metavar(name: str) -> str:
    """The placeholder for a setting's value in the help."""
    from gymwire_server.settings import container_of, is_path

    ending = name.rpartition("_")[2]
    if name in _METAVARS:
        return _METAVARS[name]
    if ending in _METAVARS_BY_ENDING:
        return _METAVARS_BY_ENDING[ending]
    if is_path(name):
        return "FILE"
    if container_of(name) is dict:
        return "JSON"
    return "PATTERN" if container_of(name) else "N"


def _option(name: str) -> click.Option:
    from gymwire_server.settings import Settings, container_of

    field = Settings.model_fields[name]
    flag = flag_of(name)
    if field.annotation is bool:
        opposite = f"--{flag[5:]}" if flag.startswith("--no-") else f"--no-{flag[2:]}"
        return click.Option([f"{flag}/{opposite}", name], default=None, help=field.description)
    is_list = container_of(name) is list
    notes = []
    if is_list:
        notes.append("repeatable")
    default = default_text(name)
    if default:
        notes.append(f"default: {default}")
    text = f"{field.description}  [{'; '.join(notes)}]" if notes else field.description
    return click.Option([flag, name], multiple=is_list, metavar=_metavar(name), help=text)


@functools.cache
def _setting_options() -> list[click.Parameter]:
    from gymwire_server.settings import Settings

    return [_option(name) for name in Settings.model_fields]


class _Serve(click.Command):
    """Loads the settings only when this command is chosen."""

    allow_extra_args = True

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        config, *others = super().get_params(ctx)
        return [config, *_setting_options(), *others]


@click.command(cls=_Serve)
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    envvar="GYMWIRE_CONFIG",
    show_envvar=True,
    help="A TOML file of settings.",
)
def serve(config: Path | None, **given: Any) -> None:
    """Run a server.

    It prints "listening on HOST:PORT" when it is ready. Ctrl-C stops it at once, and SIGTERM first
    lets clients move away.

    Each flag is also a variable and a key of the TOML file: --step-timeout is GYMWIRE_STEP_TIMEOUT
    and step_timeout. Flags win over variables, and variables over the file. Keep secrets out of
    flags, which other users of the machine can see.

    \b
    Examples:
      gymwire serve --workers 4 --import my_envs
      GYMWIRE_TOKEN=... gymwire serve --host 0.0.0.0
      gymwire serve --config gymwire.toml
    """
    from gymwire_server.settings import load_settings, parse_text

    if sys.platform == "win32":
        raise click.ClickException("a server cannot run on Windows: run it in WSL or a container")
    if click.get_current_context().args:
        # Click's own error would print the extra arguments, which may be part of an unquoted secret.
        raise click.UsageError(
            "serve takes only flags: quote a value with spaces, and repeat a flag for a list"
        )
    flags: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(value, tuple):
            if value:
                flags[name] = [item for text in value for item in parse_text(name, text, flag_of(name))]
        elif value is not None:
            flags[name] = parse_text(name, str(value), flag_of(name))
    settings = load_settings(config, os.environ, flags)

    with collector_paused():
        from gymwire_server.front.server import run

    run(settings, lambda address, _: click.echo(f"listening on {address}"))
