"""What a worker has learnt about one exact spec: an environment with all of its arguments and wrappers."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from typing import Any

from gymwire_server import snapshot_methods
from gymwire_server.snapshot_methods import inspection
from gymwire_server.snapshot_methods.adapters import adapter_for
from gymwire_server.snapshot_methods.chance import Chance
from gymwire_server.snapshot_methods.choose import has_directories
from gymwire_server.snapshot_methods.classes import module_of
from gymwire_server.snapshot_methods.declarations import declared_method
from gymwire_server.snapshot_methods.layers import all_layers, simulator_of, wrappers_of
from gymwire_server.snapshot_methods.libraries import is_tested
from gymwire_server.snapshot_methods.reach import Reach
from gymwire_server.snapshot_methods.variables import Variable
from gymwire_server.trial.jobs import Verdict
from gymwire_server.worker.evidence import EpisodeEvidence

REPLAYS = ("replay", "full_replay")
# Their physics remembers contacts across resets. In a new instance, 26 of 60 episodes of BipedalWalker and
# 1 of 150 of PandaReach gave other results, which is too rare for the checks of a cut to be sure to notice.
_NEVER_CUT = ("gymnasium.envs.box2d.bipedal_walker", "panda_gym.")


class Knowledge:
    """Shared by all slots of one spec in a worker.

    Attributes:
        is_tested: The environment and its wrappers all come from packages that gymwire's tests cover.
        declared: The method that the pool, the server or the class asked for, if any did.
        is_watched: Nobody has vouched for a method, so what it uses outside its attributes counts.
        needs_trial: It is watched, and has no folders. Those rule out running its steps again.
        obstacle: Why its attributes cannot be copied.
        doubt: Why a copy of them might miss some state, from a look at its classes and code.
    """

    method: snapshot_methods.Method

    def __init__(self, key: bytes, tested: bool, declared: str) -> None:
        self.key, self.is_tested = key, tested
        self.declared, self.declared_by = declared, f"its snapshot_method is {declared!r}"
        self.obstacle = self.doubt = ""
        self.is_inspected = self.has_seen_a_reset = self.saves_itself = self.is_native_when_built = False
        self.is_watched = self.needs_trial = not (tested or declared)
        self.wrappers_hide_state = self.has_own_wrappers = False
        self.has_directories = False
        self.is_aligned = False
        """As a batch, it has passed `check_alignment`."""
        self.guest_difference: str | None = None
        """How two restores of it differed in a guest: empty if they did not, and None before the check."""
        self.copy_failed_late = False
        """A copy was trusted and then proved impossible, so from now on every slot keeps its history."""
        self.trial: Future[Verdict] | None = None
        self.retried_for: set[str] = set()
        """The changed variables that have already caused a second trial."""
        self.open_shards = 0
        self.disturbances: list[str] = []
        """One reason for each time that a fork changed state which it shares with other instances."""
        self.outside_conflict = ""
        """A file or service that some slot was found to use, and that a replay would use too."""
        self.episodes = EpisodeEvidence()
        self.neutral_arguments: Mapping[str, Collection[str]] = {}
        """Those that its adapter has named, each with the attributes that it sets."""
        self.chance: Chance | None = None
        """Is found when a state first needs a digest."""
        self._reach: Reach | None = None

    def inspect_first(self, env: Any) -> None:
        """Looks at the first instance, just after it was built."""
        self.method = snapshot_methods.choose_method(env)
        self.neutral_arguments = getattr(adapter_for(type(simulator_of(env))), "neutral_arguments", {})
        if not self.declared:
            self.declared, name = declared_method(all_layers(env))
            self.declared_by = f"{name} sets gymwire_snapshot = {self.declared!r}"
        elif self.declared not in (*REPLAYS, "none", "copy", self.method.name):
            raise ValueError(
                f"snapshot_method={self.declared!r} does not apply to it; {self.method.name!r} does"
            )
        self.saves_itself = not self.is_tested and inspection.saves_itself(env)
        self.has_own_wrappers = not all(is_tested(module_of(type(wrapper))) for wrapper in wrappers_of(env))
        self.has_directories = has_directories(env)
        if self.has_directories and self.declared in REPLAYS:
            raise ValueError(f"a class with gymwire_directories is never replayed, but {self.declared_by}")
        self.is_watched = not (
            self.is_tested or self.declared or (self.saves_itself and not self.has_own_wrappers)
        )
        self.needs_trial = self.is_watched and not self.has_directories
        asks_for_all = getattr(simulator_of(env), "gymwire_snapshot", None) == "full_replay"
        if (
            self.declared == "full_replay"
            or asks_for_all
            or any(module_of(type(layer)).startswith(_NEVER_CUT) for layer in all_layers(env))
        ):
            self.episodes.failure = "its episodes depend on earlier ones"
        self.inspect_again(env)
        self.is_native_when_built = bool(self.obstacle)
        self.is_inspected = True

    def _obstacle_in(self, env: Any) -> str:
        try:
            return snapshot_methods.obstacle_to(self.method, env)
        except Exception:
            raise
        except BaseException as error:
            # As with an ordinary exception, a fault in saving must not fail the constructor or the reset.
            return "" if self.method.name == "clone_state" else f"saving it raised {type(error).__name__}"

    def inspect_again(self, env: Any) -> None:
        """Inspects an instance again. Some environments create their simulator only in the first reset."""
        # With no replay to fall back on, an obstacle counts only while it is there.
        if self.declared not in (*REPLAYS, "none") and not self.has_directories:
            self.obstacle = self.obstacle or self._obstacle_in(env)
        if self.has_own_wrappers and not self.wrappers_hide_state:
            held = inspection.objects_of_wrappers(env)
            self.wrappers_hide_state = bool(inspection.own_finalizer(held) or Reach(held).doubt)
        if self.is_watched:
            objects = inspection.undeclared_objects(env)
            if self._reach is None:
                self._reach = Reach([])
            self._reach.add(objects)
            self.doubt = self._reach.doubt or inspection.own_finalizer(objects) or self.doubt

    @property
    def verdict(self) -> Verdict | None:
        return self.trial.result() if self.trial is not None and self.trial.done() else None

    @property
    def is_replayed_anyway(self) -> bool:
        """Whether it was plain without a trial that only a replay can save it."""
        return self.declared in REPLAYS or bool(self.obstacle and not self.declared)

    @property
    def needs_history(self) -> bool:
        if self.declared or self.has_directories:
            return self.declared in REPLAYS
        if self.obstacle or self.copy_failed_late or not self.has_seen_a_reset:
            return True
        verdict = self.verdict
        if not self.needs_trial:
            return False
        return bool(self.doubt) or verdict is None or verdict.finding not in ("copies", "unfinished")

    @property
    def native_doubt(self) -> str:
        """Why its code might keep state in a native package; or an empty string."""
        return self._reach.doubt if self._reach is not None else ""

    @property
    def variables(self) -> set[Variable]:
        return self._reach.watch.variables if self._reach is not None else set()

    def changed_variables(self, thorough: bool = False) -> set[str]:
        return self._reach.watch.changed(thorough) if self._reach is not None else set()


@functools.lru_cache(maxsize=1024)
def knowledge_of(key: bytes, tested: bool, declared: str) -> Knowledge:
    return Knowledge(key, tested, declared)
