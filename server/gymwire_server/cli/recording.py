"""A recorded run, and the first place at which another run departs from it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gymwire import EnvError, EnvLost, InvalidRequest, SnapshotError
from gymwire_server.cli.comparison import Difference, differences, entry_text, markers
from gymwire_server.cli.players import Move, Outcome, Player
from gymwire_server.cli.terminal import progress


class Fault(Exception):
    """Something that the environment did wrong. `step` counts the steps taken since the first reset."""

    def __init__(self, message: str, step: int | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.step, self.field = step, field


class Recording:
    def __init__(self) -> None:
        self.moves: list[Move] = []
        self.outcomes: list[Outcome] = []
        self.episode_ends: list[int] = []
        """The indexes of the moves that ended an episode."""
        self.untransferable: dict[str, Fault] = {}
        """The fields of infos that could not travel."""
        self.varying_infos: dict[str, Difference] = {}
        """The fields of infos that differ between equal runs. Later comparisons skip them."""

    def record(self, player: Player, steps: int, seed: int) -> None:
        taken = 0
        with progress("recording a run", steps) as advance:
            while taken < steps:
                index = len(self.moves)
                if index > 1 and player.is_over() and not self.moves[-1].is_step:
                    raise Fault(f"{self.name_of(index - 1)} leaves no agent to act", taken)
                has_reset_again = index > taken + 1
                if index == 0:
                    self.moves.append(Move(is_step=False, value=seed))
                elif taken == steps // 2 and not has_reset_again:
                    # Unseeded resets are a common source of nondeterminism, so every run includes one.
                    self.moves.append(Move(is_step=False, value=None))
                else:
                    self.moves.append(player.next_move())
                with self.reporting_errors_at(index):
                    self.outcomes.append(player.play(self.moves[index]))
                if player.is_over():
                    self.episode_ends.append(index)
                self._note_markers(index)
                if self.moves[index].is_step:
                    taken += 1
                advance(taken)

    def _note_markers(self, index: int) -> None:
        for name, value in self.outcomes[index].items():
            for field, kind in markers(value, name):
                if field not in self.untransferable:
                    message = f"at {self.name_of(index)}, {field} is a {kind}, which cannot travel"
                    self.untransferable[field] = Fault(message, self.step_of(index), field)

    def replay(
        self,
        player: Player,
        label: str,
        start: int = 0,
        lenient: bool = False,
        after: Callable[[int], None] | None = None,
    ) -> None:
        """Plays the recorded moves again, and raises `Fault` at the first difference.

        Args:
            player: The environment to play them on.
            label: Describes this replay in the progress bar and in errors.
            start: The index of the first move to play.
            lenient: Record differences in infos in `varying_infos`, and do not raise for them.
            after: Called with each move's index, once it has been played.
        """
        with progress(label, len(self.moves) - start) as advance:
            for index in range(start, len(self.moves)):
                with self.reporting_errors_at(index, label):
                    # A local environment may write into its action.
                    outcome = player.play(copy.deepcopy(self.moves[index]))
                self.compare(index, self.outcomes[index], outcome, label, lenient)
                if after is not None:
                    with self.reporting_errors_at(index, label):
                        after(index)
                advance(index - start)

    def compare(
        self, index: int, expected: Outcome, found: Outcome, label: str, lenient: bool = False
    ) -> None:
        for difference in _outcome_differences(expected, found):
            if difference.field.startswith("info[") or " of info" in difference.field:
                field = _info_field(difference.field)
                if lenient:
                    self.varying_infos.setdefault(field, difference)
                if field in self.varying_infos:
                    continue
            message = f"{label}, at {self.name_of(index)}, {difference}"
            raise Fault(message, self.step_of(index), difference.field)

    def step_of(self, index: int) -> int:
        return sum(move.is_step for move in self.moves[: index + 1])

    def name_of(self, index: int) -> str:
        if self.moves[index].is_step:
            return f"step {self.step_of(index)}"
        return f"the reset after step {self.step_of(index)}" if index else "the first reset"

    @contextmanager
    def reporting_errors_at(self, index: int, label: str = "") -> Iterator[None]:
        """Turns an error that the environment causes in the block into a `Fault` at the move `index`."""
        try:
            yield
        except (EnvError, EnvLost, InvalidRequest, SnapshotError) as error:
            place = f"at {self.name_of(index)}"
            if label:
                place = f"{label}, {place}"
            raise Fault(f"{place}: {_cause(error)}", self.step_of(index)) from None


def _cause(error: Exception) -> str:
    if not isinstance(error, EnvError):
        return str(error)
    frames = [line.strip() for line in error.traceback.splitlines() if line.lstrip().startswith("File ")]
    return f"{error.type}: {error.message}" + (f" ({frames[-1]})" if frames else "")


def _info_field(field: str) -> str:
    """Strips array indexes from a field's name, because the first index that differs varies by step."""
    while field.endswith("]") and field.count("[") > 1 and field.rpartition("[")[2][0].isdigit():
        field = field.rpartition("[")[0]
    return field


def _outcome_differences(expected: Outcome, found: Outcome) -> Iterator[Difference]:
    for name in {**expected, **found}:
        if name in expected and name in found:
            yield from differences(expected[name], found[name], name)
        else:
            yield Difference(name, entry_text(expected, name), entry_text(found, name))
