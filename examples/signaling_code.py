"""Two independent learners agree on a code in the signaling game.

The speaker sees a hidden token and sends a message. The listener sees only the message, and guesses the
token. Messages mean nothing at first, and the learners share nothing but the reward.
"""

import numpy as np

import gymwire

VOCAB = 4
ROUNDS, TEST_ROUNDS = 800, 100
STEP_SIZE, EXPLORATION = 0.2, 0.2

rng = np.random.default_rng(0)
# For each agent, the reward that it expects from each choice, given what it has seen.
tables = {"speaker": np.zeros((VOCAB, VOCAB)), "listener": np.zeros((VOCAB, VOCAB))}


def play_round(game: gymwire.RemoteAECEnv, exploration: float, step_size: float) -> float:
    """Plays one round, lets each agent learn from its own reward, and gives that reward."""
    game.reset()
    moves = {}
    for agent in game.agent_iter():
        observation, reward, terminated, _, _ = game.last()
        table = tables[agent]
        if terminated:
            table[moves[agent]] += step_size * (reward - table[moves[agent]])
            game.step(None)
            continue
        seen = int(observation.argmax() if agent == "speaker" else observation[0])
        best = np.flatnonzero(table[seen] == table[seen].max())
        choice = rng.integers(VOCAB) if rng.random() < exploration else rng.choice(best)
        moves[agent] = seen, choice
        game.step(np.array([choice]))
    return float(reward)


if __name__ == "__main__":
    with gymwire.make_aec("gymwire/SignalingTurns-v0", vocab=VOCAB) as game:
        game.reset(seed=0)
        before = np.mean([play_round(game, 0, 0) for _ in range(TEST_ROUNDS)])
        for _ in range(ROUNDS):
            play_round(game, EXPLORATION, STEP_SIZE)
        after = np.mean([play_round(game, 0, 0) for _ in range(TEST_ROUNDS)])

    for token in range(VOCAB):
        message = tables["speaker"][token].argmax()
        print(f"token {token} -> message {message} -> guess {tables['listener'][message].argmax()}")
    print(f"before learning: {before:.0%} of the guesses are correct")
    print(f"after {ROUNDS} rounds: {after:.0%} of the guesses are correct")
