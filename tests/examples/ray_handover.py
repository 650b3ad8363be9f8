"""A program in which Ray actors pass a client, snapshots and tickets to each other. It prints what they saw."""

import contextlib
import os
import pickle
import runpy
import sys
from pathlib import Path

import numpy as np

import gymwire

# This sets Ray's variables before it imports Ray.
example = runpy.run_path(str(Path(__file__).parents[2] / "examples/ray_actor_learner.py"))
ray = sys.modules["ray"]


@ray.remote
class Player:
    def __init__(self, client):
        self.client = client

    def make(self, seed):
        self.envs = self.client.make_vec("Pendulum-v1", 3)
        self.envs.reset(seed=seed)

    def play(self):
        return [self.envs.step(np.ones((3, 1), np.float32)) for _ in range(70)]

    def snapshot(self, keep):
        return self.envs.snapshot(keep=keep)

    def restore(self, snapshot):
        self.envs.restore(snapshot)

    def detach(self):
        return self.envs.detach()

    def attach(self, ticket):
        self.envs = self.client.attach(ticket)

    def pid(self):
        return os.getpid()


with contextlib.ExitStack() as stack:
    example["start_local_ray"](stack)
    client = gymwire.connect(os.environ["SERVER"], token=os.environ.pop("SECRET"))
    first, second = Player.remote(client), Player.remote(client)
    ray.get([first.make.remote(5), second.make.remote(99)])
    # One run of four legs. Each hand-over goes from actor to actor, through Ray's object store.
    legs = ray.get(first.play.remote())
    ray.get(second.restore.remote(first.snapshot.remote("client")))
    legs += ray.get(second.play.remote())
    ray.get(first.restore.remote(second.snapshot.remote("server")))
    legs += ray.get(first.play.remote())
    ray.get(second.attach.remote(first.detach.remote()))
    try:
        ray.get(first.play.remote())
    except gymwire.InvalidRequest as error:
        print("refused:", error.cause)
    pids = {os.getpid(), *ray.get([first.pid.remote(), second.pid.remote()])}
    ray.kill(first)
    legs += ray.get(second.play.remote())
    Path("legs.pickle").write_bytes(pickle.dumps(legs))
    print("processes:", len(pids))
