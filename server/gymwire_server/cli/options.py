"""The options that several commands share: which servers, and which environment."""

from __future__ import annotations

import ast
import functools
import json
import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import click

Command = Callable[..., Any]
Wrapper = tuple[str, dict[str, Any]]
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError)


@dataclass(frozen=True)
class Servers:
    addresses: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    token: str | None = field(default=None, repr=False)
    tls: bool = False
    tls_ca: str | None = None
    tls_client_cert: str | None = None
    tls_client_key: str | None = None
    tls_server_name: str | None = None
    timeout: float = 10.0
    transport: Literal["auto", "direct", "grpc"] | None = None


@dataclass(frozen=True)
class Environment:
    id: str
    kind: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()


class Number(click.FloatRange):
    """Click's own range lets nan through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number", param, ctx)
        return number


class Whole(click.IntRange):
    name = "integer"


SECONDS = Number(0, 10**6, min_open=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
seed_option = click.option(
    "--seed", type=Whole(0), default=0, show_default=True, metavar="N", help="Seeds resets and actions."
)


def _with_options(command: Command, options: list[Callable[[Command], Command]]) -> Command:
    """Puts them after the command's own in its help."""
    own = vars(command).pop("__click_params__", [])
    for option in reversed(options):
        command = option(command)
    vars(command)["__click_params__"] += own
    return command


def server_options(command: Command) -> Command:
    """Gives a command the parameter `servers`."""

    @functools.wraps(command)
    def run(**given: Any) -> Any:
        own = {each.name: given.pop(each.name) for each in fields(Servers)}
        if own["imports"] and own["addresses"]:
            raise click.UsageError(
                "--import cannot reach the server at --address: give it to `gymwire serve`"
            )
        if own["tls_client_key"] and not own["tls_client_cert"]:
            raise click.UsageError("--tls-client-key needs --tls-client-cert")
        listed = own["addresses"] or (() if own["imports"] else [os.environ.get("GYMWIRE_ADDRESS", "")])
        own["addresses"] = tuple(each.strip() for text in listed for each in text.split(",") if each.strip())
        from gymwire_server.imports import importable

        own["imports"] = tuple(importable(own["imports"]))
        return command(servers=Servers(**own), **given)

    def secure(name: str, metavar: str, text: str) -> Callable[[Command], Command]:
        variable = f"GYMWIRE_{name.upper().replace('-', '_')}"
        return click.option(f"--{name}", metavar=metavar, envvar=variable, show_envvar=True, help=text)

    return _with_options(
        run,
        [
            click.option(
                "--address",
                "addresses",
                multiple=True,
                metavar="HOST:PORT",
                help="A server, or unix:PATH; repeatable. By default $GYMWIRE_ADDRESS, else an embedded server.",
            ),
            click.option(
                "--import",
                "imports",
                multiple=True,
                metavar="MODULE",
                help="Use an embedded server that imports this module or .py file; repeatable.",
            ),
            secure("token", "TOKEN", "The server's token."),
            click.option("--tls", is_flag=True, help="Use TLS, and trust the system's authorities."),
            secure("tls-ca", "FILE", "Use TLS, and trust this authority."),
            secure("tls-client-cert", "FILE", "The client's certificate."),
            secure("tls-client-key", "FILE", "That certificate's private key."),
            secure("tls-server-name", "NAME", "The name in the server's certificate."),
            click.option(
                "--timeout",
                type=SECONDS,
                default=Servers.timeout,
                show_default=True,
                metavar="SECONDS",
                help="How long to try to reach a server.",
            ),
            click.option(
                "--transport",
                type=click.Choice(["auto", "direct", "grpc"]),
                help="The path for steps. By default $GYMWIRE_TRANSPORT, or else auto.",
            ),
        ],
    )


def parse_value(text: str) -> Any:
    """JSON, else a Python literal, else the text itself."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(*_NOT_A_LITERAL):
            return parse(text)
    if text.lstrip().startswith(("[", "{", "(")):
        raise click.BadParameter(f"{text!r} is neither JSON nor a Python literal", param_hint="--arg")
    return text


def parse_arguments(pairs: Iterable[str]) -> dict[str, Any]:
    arguments = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (equals and name.isidentifier()):
            raise click.BadParameter(f"expected NAME=VALUE, but got {pair!r}", param_hint="--arg")
        arguments[name] = parse_value(text)
    return arguments


def parse_wrapper(text: str) -> Wrapper:
    name, bracket, rest = text.strip().partition("(")
    with suppress(*_NOT_A_LITERAL):
        call = ast.parse(f"wrapper({rest if bracket else ')'}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords if each.arg}
            if name and len(keywords) == len(call.keywords):
                return name.strip(), keywords
    raise click.BadParameter(
        f"expected NAME or NAME(key=value, ...), but got {text!r}", param_hint="--wrapper"
    )


def environment_options(command: Command) -> Command:
    """Gives a command the parameter `environment`."""

    @functools.wraps(command)
    def run(
        env_id: str, kind: str | None, arg: list[str], maze: Path | None, wrapper: list[str], **given: Any
    ) -> Any:
        arguments = parse_arguments(arg)
        if maze is not None:
            from gymwire_server.settings import read_text

            arguments["maze"] = read_text(maze)
        wrappers = tuple(map(parse_wrapper, wrapper))
        return command(environment=Environment(env_id, kind, arguments, wrappers), **given)

    return _with_options(
        run,
        [
            click.argument("env_id", metavar="ID"),
            click.option(
                "--arg",
                "-a",
                multiple=True,
                metavar="NAME=VALUE",
                help="A constructor argument: JSON, a Python literal or plain text; repeatable.",
            ),
            click.option(
                "--maze",
                type=click.Path(path_type=Path),
                metavar="FILE",
                help="A GridMaze file, which is read here and sent as text.",
            ),
            click.option(
                "--wrapper",
                multiple=True,
                metavar="NAME(...)",
                help="A wrapper on the server, as 'TimeLimit(max_episode_steps=9)'; repeatable.",
            ),
            click.option(
                "--kind",
                type=click.Choice(["single_agent", "parallel", "turn_based"]),
                metavar="KIND",
                help="single_agent, parallel or turn_based. By default the first that the id has.",
            ),
        ],
    )
