"""Builds the Dockerfiles with buildah and runs them. A debootstrap tree stands in for the base image."""

import json
import os
import re
import runpy
import shutil
import signal
import ssl
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import gymwire
from tests.deploy.programs import DEPLOY, TOOLS, attempt, find, own_loopback_address, run, running
from tests.deploy.support import Twins, stepped_directly
from tests.support.equality import assert_same
from tests.support.servers import ROOT, eventually

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(900)]
USER = 10001


class Buildah:
    """Keeps its images in one folder. Chroot isolation needs no container engine."""

    def __init__(self, folder):
        self.folder = folder
        self.flags = ["--root", folder / "root", "--runroot", folder / "run", "--storage-driver", "vfs"]

    def __call__(self, *arguments):
        return run("buildah", *self.flags, *arguments, timeout=800).strip()

    def build(self, tag, *arguments):
        self("build", "--isolation=chroot", "--pull-never", "--tag", tag, *arguments)

    def config(self, image):
        return json.loads(self("inspect", "--type=image", image))["OCIv1"]["config"]

    def command(self, container, *command, **settings):
        variables = [f"--env=GYMWIRE_{name.upper()}={value}" for name, value in settings.items()]
        return [*self.flags, "run", "--isolation=chroot", *variables, container, "--", *command]

    @contextmanager
    def serve(self, image, container):
        config, log = self.config(image), self.folder / f"{container}.log"
        settings = {"host": own_loopback_address(), "token": "secret", "workers": 1}
        command = self.command(container, *config["Entrypoint"], *config["Cmd"], **settings)
        with running([find("buildah"), *command], log) as process:
            eventually(lambda: "listening on" in log.read_text() or process.poll() is not None, 120)
            address = re.search(r"listening on (\S+)", log.read_text())[1]
            with gymwire.connect(address, token="secret", timeout=60, transport="direct") as client:
                yield process, client, address


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    assert (TOOLS / "image-base").is_dir(), "the base is missing: run .ci/install-deploy"
    buildah = Buildah(tmp_path_factory.mktemp("images"))
    try:
        base = buildah("from", "scratch")
        buildah("add", base, TOOLS / "image-base", "/")
        # The base trusts the authorities that this machine does, for builds behind a package mirror.
        buildah("add", base, ssl.get_default_verify_paths().cafile, "/etc/ssl/authorities.pem")
        buildah("config", "--env=PIP_CERT=/etc/ssl/authorities.pem", "--env=PATH=/usr/sbin:/usr/bin", base)
        buildah("commit", "--rm", base, "localhost/base")
        buildah.build(
            "localhost/gymwire", "--build-arg=BASE=localhost/base", "-f", DEPLOY / "Dockerfile", ROOT
        )
        yield buildah
    finally:
        shutil.rmtree(buildah.folder)


@pytest.fixture(scope="module")
def container(buildah):
    return buildah("from", "--pull-never", "localhost/gymwire")


def test_the_image_serves_as_a_plain_user_and_ends_on_sigterm(buildah, container):
    with buildah.serve("localhost/gymwire", container) as (process, client, address):
        twins = Twins(client)
        twins.step()
        assert stepped_directly(address, "secret") == [True]
        twins.remote.restore(twins.remote.snapshot())
        twins.step()
        with client.make("CartPole-v1", render_mode="rgb_array") as env:
            env.reset(seed=0)
            assert env.render().shape == (400, 600, 3)
        twins.remote.close()

        [init] = [child for child in psutil.Process(process.pid).children(True) if child.name() == "tini"]
        [front] = init.children()
        listening = {f"{own.laddr.port}/tcp" for own in front.net_connections() if own.status == "LISTEN"}
        assert (
            listening
            == set(buildah.config("localhost/gymwire")["ExposedPorts"])
            == {"50051/tcp", "50053/tcp"}
        )
        assert {member.uids().effective for member in [init, *init.children(True)]} == {USER}
        init.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0

    root = Path(buildah("mount", container))
    written = {path.relative_to(root).parts[0] for path in _walk(root) if path.lstat().st_uid == USER}
    assert written == {"tmp"}, "the root could not be read-only"


def _walk(root):
    return (Path(folder, name) for folder, folders, files in os.walk(root) for name in folders + files)


def test_the_image_holds_no_source_tree_and_no_compiler(buildah, container):
    root = Path(buildah("mount", container))
    assert (root / "opt/gymwire/bin/gymwire").is_file()
    assert not (root / "source").exists()
    assert not (root / "usr/bin/gcc").exists()


def test_the_image_does_not_start_without_authentication(buildah, container):
    config = buildah.config("localhost/gymwire")
    assert "GYMWIRE_HOST=0.0.0.0" in config["Env"]
    # For want of these files the server would open no port even if the refusal were gone.
    absent = {"tls_cert": "/absent", "tls_key": "/absent"}
    command = buildah.command(container, *config["Entrypoint"], *config["Cmd"], **absent)
    result = attempt("buildah", *command)
    assert result.returncode != 0
    assert "set a token" in result.stderr


def test_own_environments_go_on_top(buildah):
    folder = DEPLOY / "own-envs"
    buildah.build("localhost/my-envs", "--build-arg=GYMWIRE_IMAGE=localhost/gymwire", folder)
    assert buildah.config("localhost/my-envs")["User"] == f"{USER}:{USER}"
    local = runpy.run_path(folder / "my_envs.py")["Corridor"](length=40)
    container = buildah("from", "--pull-never", "localhost/my-envs")
    with buildah.serve("localhost/my-envs", container) as (_, client, _):
        env = client.make("my/Corridor-v0", length=40)
        assert_same(env.reset(seed=3), local.reset(seed=3))
        for _ in range(30):
            assert_same(env.step(1), local.step(1))
