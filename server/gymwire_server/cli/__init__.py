"""The `gymwire` command."""

import click

from gymwire_server.cli.serve import serve


@click.group()
def main() -> None:
    """Serve and use pools of Gymnasium and PettingZoo environments."""


main.add_command(serve)
