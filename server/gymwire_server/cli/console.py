"""`gymwire console`: starts the console, and runs until Ctrl-C."""

from __future__ import annotations

import errno
import os
import sys
import threading
import webbrowser
from contextlib import closing, suppress

import click

from gymwire_server.cli.options import Servers
from gymwire_server.console.api import Api
from gymwire_server.console.backend import Backend
from gymwire_server.console.monitor import Monitor
from gymwire_server.console.web import WebServer


def run(servers: Servers, port: int, opens_browser: bool) -> None:
    with closing(Backend(servers)) as backend, closing(Monitor(backend)) as monitor:
        try:
            web = WebServer(port, Api(backend, monitor).answer)
        except OSError as error:
            advice = ": choose another with --port" if error.errno == errno.EADDRINUSE else ""
            raise click.ClickException(f"cannot listen on port {port} ({error.strerror}){advice}") from None
        with web, suppress(KeyboardInterrupt):
            click.echo(web.url)
            if backend.is_embedded:
                address = backend.access.addresses[0]
                click.echo(f"Other programs can reach the embedded server at {address}", err=True)
            click.echo("Anyone with the URL can use the console. Ctrl-C stops it.", err=True)
            if opens_browser:
                # Some browsers return only when they are closed.
                threading.Thread(target=_open_browser, args=(web.launch_url(),), daemon=True).start()
            web.serve_forever()


def _open_browser(url: str) -> None:
    # With no screen, Python would start a text browser in this terminal, and those cannot run the page.
    has_screen = sys.platform != "linux" or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    )
    if not (has_screen and webbrowser.open(url)):
        click.echo("No browser could be started, so open the URL yourself.", err=True)
