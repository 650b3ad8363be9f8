"""PettingZoo's chess: its attributes copy well, but it also keeps a table in its module."""

from collections.abc import Callable
from typing import Any

from pettingzoo.classic.chess import chess_utils


class ChessAdapter:
    """Refills the module's table of moves after a restore.

    A step looks its action up in that table, which holds only the moves that this process has listed.
    """

    attributes = ()

    def capture(self, env: Any) -> None:
        """Nothing needs saving, because the table can be refilled from the board."""

    def stage(self, env: Any, saved: Any) -> Callable[[], None]:
        def list_moves() -> None:
            chess_utils.legal_moves(env.board)  # type: ignore[no-untyped-call,unused-ignore]

        return list_moves
