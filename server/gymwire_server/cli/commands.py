"""The client commands and their help. Each imports its code only when it runs, so `--help` starts quickly."""

from __future__ import annotations

from pathlib import Path

import click

from gymwire_server.cli.options import (
    SECONDS,
    Environment,
    Number,
    Servers,
    Whole,
    environment_options,
    json_option,
    seed_option,
    server_options,
)


@click.command()
@server_options
def demo(servers: Servers) -> None:
    """Step a pool, take a snapshot, and see its future repeat.

    \b
    Example:
      gymwire demo
    """
    from gymwire_server.cli.demo import run

    run(servers)


@click.command("list")
@server_options
@click.argument("containing", metavar="[TEXT]", default="")
@json_option
def list_(servers: Servers, containing: str, as_json: bool) -> None:
    """List a server's environments, or those whose id contains TEXT.

    \b
    Examples:
      gymwire list cartpole
      gymwire list --address localhost:50051 --json
    """
    from gymwire_server.cli.inspection import list_environments

    list_environments(servers, containing, as_json)


@click.command()
@server_options
@environment_options
@json_option
def describe(servers: Servers, environment: Environment, as_json: bool) -> None:
    """Show an environment's spaces, and how its snapshots are taken.

    \b
    Examples:
      gymwire describe FrozenLake-v1 --arg map_name=8x8
      gymwire describe gymwire/Signaling-v0 --json
    """
    from gymwire_server.cli.inspection import describe_environment

    describe_environment(servers, environment, as_json)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def snapshot(file: Path, as_json: bool) -> None:
    """Show what a snapshot, an archive or a saved failure holds. This needs no server and no key.

    \b
    Example:
      gymwire snapshot run.snapshot
    """
    from gymwire_server.cli.inspection import describe_snapshot

    describe_snapshot(file, as_json)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--pdb", "debug", is_flag=True, help="Open the debugger in the frame that raised.")
@click.option(
    "--import",
    "imports",
    multiple=True,
    metavar="MODULE",
    help="A module or .py file that registers or defines the environment; repeatable.",
)
@click.option(
    "--maker",
    "makers",
    multiple=True,
    metavar="[WRAPPER=]NAME",
    help="The function in an imported module that makes the environment, or that wrapper; repeatable.",
)
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    envvar="GYMWIRE_CONFIG",
    show_envvar=True,
    help="The server's settings, for its presets, imports and key.",
)
@click.option(
    "--snapshot-key-file",
    "key_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Holds the server's snapshot key. By default $GYMWIRE_SNAPSHOT_KEY, else this user's own key.",
)
def replay(
    file: Path,
    debug: bool,
    imports: tuple[str, ...],
    makers: tuple[str, ...],
    config: Path | None,
    key_file: Path | None,
) -> None:
    """Run a failure that EnvError.save() wrote, in this process.

    The exit status is 3 if the failure repeats, 4 if the replay differs from the server's run, and 0
    if the failure does not happen.

    \b
    Examples:
      gymwire replay bug.failure
      gymwire replay bug.failure --import my_envs --pdb
    """
    from gymwire_server.cli.replay import run

    raise SystemExit(run(file, imports, makers, config, key_file, debug))


@click.command()
@server_options
@environment_options
@click.option(
    "--steps", type=Whole(3), default=300, show_default=True, metavar="N", help="The length of the run."
)
@seed_option
@json_option
def check(servers: Servers, environment: Environment, steps: int, seed: int, as_json: bool) -> None:
    """Test that an environment repeats, travels and restores exactly.

    It records a run of random legal actions. Then it plays that run again: on other copies, in
    another process, with no server, and from snapshots. It names the first step and field that
    differ, and exits with status 1 if any do.

    \b
    Examples:
      gymwire check CartPole-v1
      gymwire check MyEnv-v0 --import my_envs --arg size=8
    """
    from gymwire_server.cli.check import run

    if not run(servers, environment, steps, seed, as_json):
        raise SystemExit(1)


@click.command()
@server_options
@environment_options
@click.option(
    "--num-envs",
    "-n",
    type=Whole(1),
    metavar="N",
    help="The size of the pool. By default 16, or 1 for a game that has no pools.",
)
@click.option(
    "--seconds", type=SECONDS, default=5.0, show_default=True, metavar="SECONDS", help="How long to measure."
)
@seed_option
@json_option
def bench(
    servers: Servers, environment: Environment, num_envs: int | None, seconds: float, seed: int, as_json: bool
) -> None:
    """Measure steps a second, latency, bytes, and where the time goes.

    \b
    Examples:
      gymwire bench CartPole-v1 --num-envs 64
      gymwire bench MyEnv-v0 --address localhost:50051 --seconds 30
    """
    from gymwire_server.cli.bench import run

    run(servers, environment, num_envs, seconds, seed, as_json)


@click.command()
@server_options
@click.option("--once", is_flag=True, help="Measure for one interval, print and exit.")
@click.option(
    "--interval",
    type=Number(0.05, 3600),
    default=1.0,
    show_default=True,
    metavar="SECONDS",
    help="The time between two looks.",
)
@json_option
def top(servers: Servers, once: bool, interval: float, as_json: bool) -> None:
    """Watch servers, pools and rates, live. Press q to leave.

    \b
    Examples:
      gymwire top --address localhost:50051 --address localhost:50052
      gymwire top --address localhost:50051 --once --json
    """
    from gymwire_server.cli.top import run

    run(servers, once, interval, as_json)


@click.command()
@server_options
@environment_options
@click.option(
    "--discount", type=Number(0, 1), default=0.9, show_default=True, metavar="G", help="Discounts the return."
)
@click.option("--seed", type=Whole(0), metavar="N", help="Seeds the first reset. By default it is random.")
def play(servers: Servers, environment: Environment, discount: float, seed: int | None) -> None:
    """Play a single-agent environment in the terminal.

    The arrows or w, a, s and d move, and a digit takes the action of that number. r resets, m takes
    a snapshot, b goes back to it and q quits. Keys may also be piped in.

    \b
    Examples:
      gymwire play gymwire/GoRight-v0
      gymwire play gymwire/GridMaze-v0 --maze examples/mazes/cliff.txt
      echo ddmdb | gymwire play gymwire/GoRight-v0 --seed 1
    """
    from gymwire_server.cli.play import run

    run(servers, environment, discount, seed)


@click.command()
@server_options
@click.option(
    "--port", type=Whole(0, 65535), default=0, metavar="P", help="The page's port. By default any free one."
)
@click.option("--no-browser", is_flag=True, help="Only print the URL.")
def console(servers: Servers, port: int, no_browser: bool) -> None:
    """Watch pools and play environments in a browser.

    It serves a page to this machine alone, and is itself a client of the servers.

    \b
    Examples:
      gymwire console
      gymwire console --address localhost:50051 --port 8080 --no-browser
    """
    from gymwire_server.cli.console import run

    run(servers, port, opens_browser=not no_browser)
