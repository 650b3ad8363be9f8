"""Who may use the console, and how the command starts and stops."""

import re
import socket
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from tests.cli.support import run_process
from tests.console.support import ConsoleProcess, RefusedError
from tests.support.servers import ROOT, eventually, is_running


def test_it_listens_on_loopback_only(console):
    sockets = psutil.Process(console.process.pid).net_connections()
    assert [each.laddr for each in sockets if each.status == "LISTEN"] == [("127.0.0.1", console.port)]


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/overview", "/wrong/", "/wrong/api/overview", "//"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_nothing_is_served_without_the_secret(console, method, path):
    response, body = console.send(method, path, "{}")
    assert response.status == 403 and b"secret" in body
    assert console.path.strip("/").encode() not in body


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Host": "127.0.0.1.site.example", "Origin": "http://127.0.0.1.site.example"}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:9"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": None}, 403),
    ],
)
def test_host_and_origin_are_checked(console, headers, status):
    assert console.send("POST", f"{console.path}api/games", "{}", **headers)[0].status == status


def test_a_get_changes_nothing_and_reaches_no_other_file(console):
    for name in ("api/games", "../web.py", "%2e%2e/web.py", "static/main.js"):
        assert console.send("GET", console.path + name)[0].status == 404
    response, _ = console.send("GET", console.path.rstrip("/"))
    assert response.getheader("Location") == console.path


def test_the_page_names_nothing_outside_and_writes_no_html(console):
    response, _ = console.send("GET", console.path, Origin=None)
    assert "default-src 'none'" in response.getheader("Content-Security-Policy")
    for file in (ROOT / "server/gymwire_server/console/static").iterdir():
        response, body = console.send("GET", console.path + file.name)
        assert response.status == 200 and body == file.read_bytes()
        assert set(re.findall(rb"https?://[^\"]*", body)) <= {b"http://www.w3.org/2000/svg"}
        assert not re.search(rb"innerHTML|outerHTML|insertAdjacentHTML|document\.write", body)


@pytest.mark.parametrize("body", ["", "[]", "{", "[" * 100_000, b"\xff"], ids=range(5))
def test_a_malformed_request_is_refused(console, body):
    assert console.send("POST", f"{console.path}api/games", body)[0].status == 400


def test_a_request_that_is_too_large_or_unknown_is_refused(console):
    assert (
        console.send("POST", f"{console.path}api/load", **{"Content-Length": str(1 << 30)})[0].status == 413
    )
    with pytest.raises(RefusedError, match="no request 'dance'"):
        console.ask("dance")


def test_a_port_in_use_gives_one_line(server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run_process("console", "--address", server.address, "--port", taken.getsockname()[1])
    result.assert_one_line("cannot listen on port", "--port")


def test_the_browser_gets_an_address_that_works_once(server, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f"#!{sys.executable}\nimport sys\nopen({str(opened)!r}, 'w').write(sys.argv[1])\n")
    browser.chmod(0o755)
    with ConsoleProcess("--address", server.address, BROWSER=str(browser)) as console:
        eventually(lambda: opened.exists() and opened.read_text())
        assert console.path.strip("/") not in opened.read_text()
        path = urlsplit(opened.read_text()).path
        assert console.send("GET", path)[0].getheader("Location") == console.path
        assert console.send("GET", path)[0].status == 403


@pytest.mark.slow
def test_an_embedded_server_is_started_again_and_ends_with_the_console():
    with ConsoleProcess() as console:
        game = console.start("gymwire/GoRight-v0")
        game.move(1)
        (first,) = psutil.Process(console.process.pid).children()
        (before,) = console.ask("overview")["servers"]
        first.kill()

        def has_new_server():
            servers = console.ask("overview")["servers"]
            return [(each["state"], each["id"] != before["id"]) for each in servers] == [("serving", True)]

        eventually(has_new_server, 40)
        game.move(1)
        assert ["position", "2"] in game.view["attributes"]
        children = psutil.Process(console.process.pid).children(recursive=True)
    assert console.process.returncode == 0 and "Traceback" not in console.log()
    eventually(lambda: not any(map(is_running, children)))
