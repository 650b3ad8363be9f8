"""Names the mistake when an environment's `reset` or `step` returns the wrong thing."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

RESET_FORM = "reset() must return (observation, info)"
STEP_FORM = "step() must return (observation, reward, terminated, truncated, info)"
_OLD_GYM = ". That is how `gym` did it before 0.26: serve such an environment with PoolOptions(python=...)"


def wrong_reset(result: Any) -> TypeError:
    return TypeError(f"{RESET_FORM}, but returned {_describe(result)}")


def wrong_step(result: Any) -> TypeError:
    is_old = isinstance(result, tuple) and len(result) == 4
    return TypeError(f"{STEP_FORM}, but returned {_describe(result)}{_OLD_GYM if is_old else ''}")


def values_of(result: Any, method: str, names: tuple[str, ...]) -> Any:
    """A game's result, if it has a value for each of `names`."""
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise TypeError(f"{method}() must return ({', '.join(names)}), but returned {_describe(result)}")
    return result


def explain(error: Exception, form: str, wrong: Callable[[Any], TypeError], length: int) -> None:
    """Raises a clearer error if one of Gymnasium's wrappers has failed to unpack the environment's result."""
    if isinstance(error, TypeError) and "reset() got an unexpected keyword argument 'seed'" in str(error):
        raise TypeError(f"{error}{_OLD_GYM}") from error
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__", "")
    if module == "gymnasium.utils.passive_env_checker" and "result" in frame.f_locals:
        result = frame.f_locals["result"]
        if not isinstance(result, tuple) or len(result) != length:
            raise wrong(result) from error
    is_wrapper = module.startswith(("gymnasium.wrappers", "gymnasium.core"))
    if is_wrapper and isinstance(error, TypeError | ValueError) and "unpack" in str(error):
        raise TypeError(f"{form}, but a wrapper found: {error}") from error


def _describe(result: Any) -> str:
    if result is None:
        return "nothing"
    if isinstance(result, tuple | list):
        return f"{len(result)} values"
    return f"one {type(result).__name__}"
