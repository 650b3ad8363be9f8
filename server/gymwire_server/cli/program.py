"""Error handling for every command: a user's mistake gives one line on standard error, not a traceback."""

from __future__ import annotations

import io
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

import click

from gymwire_server.colours import without_colours

_MAX_LINE = 1500


def one_line(text: object) -> str:
    """Returns `text` as one printable line. `wire.status.printable` is similar, but would load NumPy."""
    line = " ".join(str(text).split())
    if len(line) > _MAX_LINE:
        line = f"{line[: _MAX_LINE // 2]} ... {line[-_MAX_LINE // 2 :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def _warning_line(message: object) -> str:
    return f"warning: {one_line(without_colours(str(message)))}\n"


def _fail(message: object, status: int = 1) -> NoReturn:
    click.echo(f"error: {one_line(message)}", err=True)
    sys.exit(status)


def _drop_unwritable_output() -> None:
    """Discards output that cannot be written, as to a closed pipe. Python would retry it at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        warnings.formatwarning = lambda message, *_, **__: _warning_line(message)
        # Exit by an exception, so that the terminal is restored and pools are closed. A running server
        # replaces this handler.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
        try:
            sys.exit(super().main(*args, **{"prog_name": self.name, **kwargs, "standalone_mode": False}))
        except (click.Abort, KeyboardInterrupt):
            _fail("interrupted", 128 + signal.SIGINT)
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else self.name
            _fail(f"{error.format_message().rstrip('.')} (see `{command} --help`)", error.exit_code)
        except click.ClickException as error:
            _fail(error.format_message())
        except UnicodeEncodeError as error:
            _fail(f"{error.object} is not valid {error.encoding} text", 2)
        except OSError as error:
            _drop_unwritable_output()
            if error.filename:
                _fail(f"{error.filename}: {error.strerror}")
            _fail(error.strerror or error)
        except Exception as error:
            from gymwire.errors import GymwireError
            from gymwire_server.settings import SettingsError

            if not isinstance(error, GymwireError | SettingsError):
                raise
            _fail(error)
