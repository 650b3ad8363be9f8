"""The `gymwire` command."""

import click

from gymwire_server.cli import commands as _commands
from gymwire_server.cli.program import Program
from gymwire_server.cli.serve import serve as _serve


@click.group(
    "gymwire",
    cls=Program,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    commands=[
        _commands.demo,
        _serve,
        _commands.list_,
        _commands.describe,
        _commands.check,
        _commands.bench,
        _commands.top,
        _commands.play,
        _commands.console,
        _commands.snapshot,
        _commands.replay,
    ],
)
@click.version_option(package_name="gymwire", message="gymwire %(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """Serve and use pools of Gymnasium and PettingZoo environments.

    \b
    Examples:
      gymwire demo
      gymwire serve --import my_envs
      gymwire check --help
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
