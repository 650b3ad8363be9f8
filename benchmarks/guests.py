"""What it costs to serve a simulator from another interpreter, or from EnvPool."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.contenders import Work, envpool, stepping_at
from benchmarks.harness import Effort, gymwire_server, interleave, ratio, ratio_row, table


def _guest_row(effort: Effort) -> list[str]:
    """The guest is this very interpreter, so that both sides run the same CartPole."""
    with ExitStack() as stack:
        config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "gymwire.toml")
        config.write_text(f"[presets.guest]\npython = '{sys.executable}'\nid = 'CartPole-v1'\n")
        address = stack.enter_context(gymwire_server("--config", config)).address
        contenders = {
            name: stepping_at(address, Work(name, 64, name), stack) for name in ("guest", "CartPole-v1")
        }
        rates = interleave(contenders, effort.in_short_rounds())
    return ratio_row("64 x CartPole: in a guest, over in a worker", ratio(*rates.values()), 0.5)


def _envpool_row(effort: Effort) -> list[str]:
    with ExitStack() as stack:
        address = stack.enter_context(gymwire_server()).address
        contenders = {
            "served": stepping_at(address, Work("envpool/HalfCheetah-v4", 16, "served"), stack),
            "local": envpool(Work("HalfCheetah-v4", 16, "local"), stack),
        }
        rates = interleave(contenders, effort.in_short_rounds())
    return ratio_row("16 x HalfCheetah of EnvPool: served, over in process", ratio(*rates.values()), 0.7)


def measure(effort: Effort) -> str:
    return table(["steps a second", "measured", "target", ""], [_guest_row(effort), _envpool_row(effort)])
