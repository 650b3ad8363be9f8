"""Explores Montezuma's Revenge by Go-Explore (Ecoffet et al.), with its cells in an archive on disk.

The archive keeps the best known state of each cell. Each round returns to cells that have seldom been chosen,
and plays random moves from there. All progress is in the archive, so you can stop this at any moment, even
with kill -9, and run it again: it goes on from there, on a new server.

    python examples/go_explore.py [STEPS [ARCHIVE [PLOT]]]
"""

import argparse
from contextlib import suppress

import numpy as np
from matplotlib.figure import Figure

import gymwire

SLOTS = 32
STEPS_IN_A_ROUND = 40
CHANCE_OF_NEW_ACTION = 0.1
ROOM, X, Y, INVENTORY = 3, 42, 43, 65  # addresses in the console's RAM
CELL_WIDTH, CELL_HEIGHT = 8, 12

Cell = tuple[int, int, int, int]
rng = np.random.default_rng()


def cell_of(ram: np.ndarray) -> Cell:
    return ram[ROOM], ram[INVENTORY], ram[X] // CELL_WIDTH, ram[Y] // CELL_HEIGHT


def is_better(old: dict, new: dict) -> bool:
    """A higher score is better, and so is a shorter way to the same score."""
    return (new["score"], -new["length"]) > (old["score"], -old["length"])


def keep_history(old: dict, new: dict) -> dict:
    return new | {"chosen": old["chosen"], "found_at": old["found_at"]}


def steps_played(notes: dict[Cell, dict]) -> int:
    return STEPS_IN_A_ROUND * sum(note["chosen"] for note in notes.values())


def choose(notes: dict[Cell, dict]) -> list[Cell]:
    """Prefers cells that have seldom been chosen, and those with a high score."""
    cells = list(notes)
    chosen, scores = np.array([(note["chosen"], note["score"]) for note in notes.values()]).T
    weights = np.where(scores == scores.max(), 4, 1) / (1 + chosen)
    return [cells[index] for index in rng.choice(len(cells), SLOTS, p=weights / weights.sum())]


def play_round(envs: gymwire.RemoteVectorEnv, archive: gymwire.Archive, full_lives: int) -> None:
    known = dict(archive.notes.items())  # this loads no state
    cells, played = choose(known), steps_played(known)
    states, starts = archive.read_with_notes(cells)
    scores = np.array([start["score"] for start in starts])
    is_alive = np.ones(SLOTS, bool)
    actions = rng.integers(envs.single_action_space.n, size=SLOTS)
    found: dict[Cell, gymwire.Snapshot] = {}

    for step in range(1, STEPS_IN_A_ROUND + 1):
        if step == 1:
            # First return, then explore. One request restores every slot and takes its first step.
            (rams, rewards, _, _, info), _ = envs.step_from(states, actions)
        else:
            new_actions = rng.integers(envs.single_action_space.n, size=SLOTS)
            actions = np.where(rng.random(SLOTS) < CHANCE_OF_NEW_ACTION, new_actions, actions)
            rams, rewards, _, _, info = envs.step(actions)
        scores += rewards
        is_alive &= info["lives"] == full_lives

        improved: dict[Cell, int] = {}
        for slot in np.flatnonzero(is_alive):
            cell = cell_of(rams[slot])
            note = {"score": scores[slot], "length": starts[slot]["length"] + step}
            if cell not in known or is_better(known[cell], note):
                known[cell] = note | {"chosen": 0, "found_at": played + step * SLOTS}
                improved[cell] = slot
        if improved:
            handle = envs.snapshot(env_ids=list(improved.values()), keep="server")
            found.update(zip(improved, handle, strict=True))

    # The archive compares again, so several copies of this program can share it.
    notes = [known[cell] for cell in found]
    archive.put(list(found), list(found.values()), notes, replace=is_better, merge=keep_history)
    archive.notes.change(cells, lambda note: note | {"chosen": note["chosen"] + 1})


def report(archive: gymwire.Archive) -> None:
    notes = dict(archive.notes.items())
    rooms, best = {room for room, *_ in notes}, max(note["score"] for note in notes.values())
    print(
        f"steps: {steps_played(notes)}  cells: {len(notes)}  rooms: {len(rooms)}  score: {best:.0f}",
        flush=True,
    )


def explore(archive: gymwire.Archive, steps: int) -> None:
    game = {"obs_type": "ram", "repeat_action_probability": 0.0}
    with gymwire.make_vec("ALE/MontezumaRevenge-v5", SLOTS, **game) as envs:
        rams, info = envs.reset(seed=0)
        start = {"score": 0.0, "length": 0, "chosen": 0, "found_at": 0}
        archive.put([cell_of(rams[0])], envs.snapshot(env_ids=[0]), [start], replace=False)
        for number in range(steps // (SLOTS * STEPS_IN_A_ROUND)):
            if number % 10 == 0:
                report(archive)
            play_round(envs, archive, info["lives"][0])
    report(archive)


def plot(notes: dict[Cell, dict], path: str) -> None:
    found_at = np.array([note["found_at"] for note in notes.values()])
    figure = Figure(figsize=(11, 4), layout="constrained")
    growth, places = figure.subplots(1, 2, width_ratios=[1, 2])
    growth.step(
        [*np.sort(found_at), steps_played(notes)], [*range(1, len(notes) + 1), len(notes)], where="post"
    )
    growth.set(title="Cells found", xlabel="steps", ylim=0)
    growth.xaxis.set_major_formatter(lambda steps, _: f"{steps / 1000:g}k")

    # The rooms form a pyramid, with 3 on the top floor, 5 on the next, and so on.
    rooms, _, columns, rows = np.array(list(notes)).T
    floors = np.sqrt(rooms + 1).astype(int) - 1
    lefts = rooms - (floors + 1) * (floors + 2) + 1
    across = lefts + (columns + 0.5) * CELL_WIDTH / 160
    up = -floors + ((rows + 0.5) * CELL_HEIGHT - 130) / 150
    order = np.argsort(-found_at)  # a place that has several cells shows its first
    dots = places.scatter(across[order], up[order], c=found_at[order], s=18, marker="s")
    for room, left, floor in set(zip(rooms, lefts, floors, strict=True)):
        places.bar(left, 1, 1, -floor, align="edge", fill=False, edgecolor="0.6")
        places.text(left + 0.02, 0.98 - floor, f"room {room}", va="top", fontsize=8)
    places.set(title="Where they are", aspect=0.75)
    places.set_axis_off()
    figure.colorbar(dots, label="first found at step", shrink=0.8)
    figure.savefig(path, dpi=130)
    print(f"plotted in {path}")


def main(steps: int, archive_path: str, plot_path: str) -> None:
    with gymwire.Archive(archive_path) as archive:
        with suppress(KeyboardInterrupt):
            explore(archive, steps)
        if archive:
            plot(dict(archive.notes.items()), plot_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Explores Montezuma's Revenge. Run it again to go on.")
    parser.add_argument("steps", nargs="?", type=int, default=200_000)
    parser.add_argument("archive_path", nargs="?", default="montezuma.archive")
    parser.add_argument("plot_path", nargs="?", default="go_explore.png")
    main(**vars(parser.parse_args()))
