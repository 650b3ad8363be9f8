"""One OpenEnv class, which gymwire serves when it imports this module, and OpenEnv's server when it is run."""

import socket
import sys
from typing import Any

import gymnasium
import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_app

from benchmarks.agents import ECHO, MOST_CLIENTS


class EchoAction(Action):
    message: str


class EchoObservation(Observation):
    echoed_message: str
    message_length: int


class Echo(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self) -> None:
        super().__init__()
        self._steps = 0

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, **options: Any
    ) -> EchoObservation:
        self._steps = 0
        return EchoObservation(echoed_message="ready", message_length=0, reward=0.0)

    def step(self, action: EchoAction, timeout_s: float | None = None, **options: Any) -> EchoObservation:
        self._steps += 1
        length = len(action.message)
        return EchoObservation(echoed_message=action.message, message_length=length, reward=0.1 * length)

    @property
    def state(self) -> State:
        return State(step_count=self._steps)


class AsyncEcho(Echo):
    """OpenEnv's server runs this step on its event loop, and so saves the hop to a session's thread."""

    async def step_async(
        self, action: EchoAction, timeout_s: float | None = None, **options: Any
    ) -> EchoObservation:
        return self.step(action)


CLASSES = {"Echo": Echo, "AsyncEcho": AsyncEcho}
for name, env_class in CLASSES.items():
    gymnasium.register(ECHO.format(name), env_class)


def _serve(name: str, listener: socket.socket) -> None:
    app = create_app(CLASSES[name], EchoAction, EchoObservation, max_concurrent_envs=2 * MOST_CLIENTS)
    # Compressing these short messages would only cost time.
    config = uvicorn.Config(app, loop="uvloop", log_level="critical", ws_per_message_deflate=False)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listening:
        print(f"listening on 127.0.0.1:{listening.getsockname()[1]}", flush=True)
        _serve(sys.argv[1], listening)
