"""Keeps GEM, TextArena, OpenEnv and what they import off the network."""

import ipaddress
import sys

QUIET_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "OTEL_SDK_DISABLED": "true",
}


def refuse_other_hosts():
    """From now on this process looks up and connects to nothing but loopback. That stops NLTK's downloads too."""
    sys.addaudithook(_audit)


def _audit(event, arguments):
    if event == "urllib.Request":
        # A proxy may be on loopback, so this is refused before it picks a host.
        raise PermissionError(f"a test must not fetch {arguments[0]}")
    if event == "socket.getaddrinfo":
        _check(arguments[0])
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        _check(arguments[1][0])


def _check(host):
    try:
        is_local = host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_local = False
    if not is_local:
        raise PermissionError(f"a test must not reach {host}")
