"""What the page can ask for. Each request is a JSON object, and so is each reply but a snapshot file."""

from __future__ import annotations

import base64
import secrets
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

import click

from gymwire import EnvError, GymwireError, InvalidRequest, Snapshot, SnapshotError
from gymwire._client import kind_name
from gymwire.wire.values import DECODER
from gymwire_envs.gridmaze import syntax
from gymwire_server.cli.options import Environment, parse_arguments, parse_wrapper
from gymwire_server.cli.terminal import short
from gymwire_server.console.backend import Backend
from gymwire_server.console.displays import shown_text
from gymwire_server.console.game import Game, Node, Row
from gymwire_server.console.monitor import Monitor
from gymwire_server.console.stage import Stage
from gymwire_server.console.web import Reply, error_reply, json_reply

T = TypeVar("T")
Request = Mapping[str, Any]

MAX_GAMES = 8
_KINDS = ("single_agent", "parallel", "turn_based")


class Api:
    def __init__(self, backend: Backend, monitor: Monitor) -> None:
        self._backend, self._monitor = backend, monitor
        self._games: dict[str, Game] = {}
        self._games_lock = threading.Lock()

    def answer(self, name: str, request: Request) -> Reply:
        try:
            if name == "save":
                return Reply(self._save(request), "application/octet-stream")
            return json_reply(self._answer(name, request))
        except EnvError as error:
            message = f"The environment raised {error.type}: {error.message}"
            return error_reply(HTTPStatus.CONFLICT, shown_text(message), shown_text(error.traceback))
        except GymwireError as error:
            return error_reply(HTTPStatus.CONFLICT, shown_text(str(error)))
        except click.BadParameter as error:
            return error_reply(HTTPStatus.BAD_REQUEST, shown_text(error.message))

    def _answer(self, name: str, request: Request) -> Any:
        match name:
            case "overview":
                return self._monitor.overview()
            case "pool":
                return self._monitor.pool(_field(request, "server", str), _field(request, "label", str))
            case "observation":
                pool = _field(request, "server", str), _field(request, "label", str)
                return self._monitor.observation(*pool, _field(request, "slot", int))
            case "environments":
                return self._backend.client.list_environments()
            case "games":
                return [_game_row(key, game) for key, game in list(self._games.items())]
            case "start":
                seed = _seed(request)
                return self._start(_environment(request), lambda game: game.reset(seed))
            case "load":
                return self._load(request)
            case "close":
                return self._close(request)
            case "show":
                game = self._game(request)
                return _position(request, game, _node(request, game))
            case "move":
                game = self._game(request)
                return _position(request, game, game.move(_node(request, game), request.get("move")))
            case "reset":
                game = self._game(request)
                return _position(request, game, game.reset(_seed(request)))
            case "maze_values":
                game = self._game(request)
                return game.maze_picture(_node(request, game), _discount(request))
        raise InvalidRequest(f"the console has no request {short(name)}")

    def _game(self, request: Request) -> Game:
        game = self._games.get(_field(request, "game", str))
        if game is None:
            raise InvalidRequest("this game has been closed")
        return game

    def _start(self, environment: Environment, begin: Callable[[Game], Node]) -> Row:
        with self._games_lock:
            if len(self._games) >= MAX_GAMES:
                raise InvalidRequest(f"{MAX_GAMES} games are open: close one first")
            game = Game(Stage(self._backend, environment))
            try:
                begin(game)
            except BaseException:
                game.close()
                raise
            key = secrets.token_hex(4)
            self._games[key] = game
        return _game_row(key, game)

    def _load(self, request: Request) -> Row:
        """Opens a new game, with the environment that the file was saved from."""
        file_name, slot = _field(request, "name", str), _field(request, "slot", int)
        try:
            snapshot = Snapshot.from_bytes(_file(request, "file"))
        except SnapshotError as error:
            raise SnapshotError(f"{file_name}: {error}") from None
        if not 0 <= slot < len(snapshot):
            raise InvalidRequest(f"{file_name} has the slots 0 to {len(snapshot) - 1}, and no slot {slot}")
        state = snapshot[slot]
        return self._start(_source_of(state), lambda game: game.load(state, file_name))

    def _save(self, request: Request) -> bytes:
        node = _node(request, self._game(request))
        if node.snapshot is None:
            raise SnapshotError(node.view["no_snapshot"])
        return node.snapshot.to_bytes()

    def _close(self, request: Request) -> Row:
        if game := self._games.pop(_field(request, "game", str), None):
            game.close()
        return {}


def _game_row(key: str, game: Game) -> Row:
    stage = game.stage
    return {
        "game": key,
        "title": shown_text(stage.description.id),
        "keys": stage.keys,
        "is_maze": stage.maze is not None,
        "has_agents": kind_name(stage.description.kind) != "single_agent",
        # The picture of such a game shows what its agents have to tell each other.
        "has_secrets": stage.description.HasField("delivery"),
        "last_node": game.last_shown,
    }


def _position(request: Request, game: Game, node: Node) -> Row:
    """The view of a node, with the nodes of the tree that the page does not have yet."""
    game.last_shown = node.number
    new_nodes = game.nodes[max(_field(request, "known", int), 0) :]
    return {"node": node.number, "view": node.view, "nodes": [each.row() for each in new_nodes]}


def _source_of(state: Snapshot) -> Environment:
    spec = state._blocks()[0].origin.spec
    arguments = DECODER.arguments(spec.arguments)
    arguments.pop("render_mode", None)
    wrappers = tuple((wrapper.name, DECODER.arguments(wrapper.arguments)) for wrapper in spec.wrappers)
    kind = kind_name(spec.kind)
    return Environment(spec.id, kind if kind in _KINDS else None, arguments, wrappers)


def _environment(request: Request) -> Environment:
    """Arguments and wrappers come one on a line, as the command line takes them."""
    env_id, kind = _field(request, "id", str).strip(), _field(request, "kind", str)
    if not env_id:
        raise InvalidRequest("choose an environment first")
    if kind and kind not in _KINDS:
        raise InvalidRequest(f"kind must be one of {_KINDS}, but is {short(kind)}")
    arguments = parse_arguments(_lines(request, "arguments"))
    if "maze" in request:
        arguments["maze"] = syntax.decode(_file(request, "maze"))
    wrappers = tuple(map(parse_wrapper, _lines(request, "wrappers")))
    return Environment(env_id, kind or None, arguments, wrappers)


def _field(request: Request, name: str, kind: type[T]) -> T:
    value = request.get(name)
    if not isinstance(value, kind) or isinstance(value, bool):
        wanted = "a whole number" if kind is int else "text"
        raise InvalidRequest(f"{name} must be {wanted}, but is {short(value)}")
    return value


def _lines(request: Request, name: str) -> list[str]:
    return [line for line in _field(request, name, str).splitlines() if line.strip()]


def _file(request: Request, name: str) -> bytes:
    encoded = _field(request, name, str)
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError:
        raise InvalidRequest(f"{name} must be in base64") from None


def _node(request: Request, game: Game) -> Node:
    return game.node(_field(request, "node", int))


def _seed(request: Request) -> int | None:
    """A seed comes as text, since JavaScript rounds numbers above 2**53."""
    text = _field(request, "seed", str).strip()
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= 40):
        raise InvalidRequest(f"the seed must be a whole number that is not negative, but is {short(text)}")
    return int(text)


def _discount(request: Request) -> float:
    discount = request.get("discount")
    if not isinstance(discount, int | float) or not 0 <= discount <= 1:
        raise InvalidRequest(f"the discount must be from 0 to 1, but is {short(discount)}")
    return float(discount)
