"""Plays TextArena's and GEM's environments by their own loops, and gymwire's by its, in comparable terms."""


def textarena_game(env, players, seed, moves):
    """TextArena's own loop. Gives each move's player, observation and info, and then what `close` gave."""
    env.reset(num_players=players, seed=seed)
    turns = []
    for move in moves:
        player, observation = env.get_observation()
        if isinstance(observation, list):
            observation = [(sender, text, kind.name) for sender, text, kind in observation]
        done, info = env.step(action=move)
        turns.append((player, observation, dict(info)))
        if done:
            return turns, env.close()
    return turns, None


def remote_game(game, moves):
    """Goes on with a turn-based game, and gives the same as `textarena_game`."""
    turns = []
    for move in moves:
        player, observation = game.agent_selection, game.last()[0]
        game.step(move)
        turns.append((player, observation, _without_game_info(game.infos[player])))
        if game.terminations[player]:
            rewards, game_info = {}, {}
            for agent in game.agent_iter():
                _, rewards[agent], terminated, truncated, info = game.last()
                assert terminated and not truncated
                game_info[agent] = info["game_info"]
                game.step(None)
            return turns, (dict(sorted(rewards.items())), dict(sorted(game_info.items())))
        assert not any(game.rewards.values())
    return turns, None


def remote_solo_game(env, observation, moves):
    """Goes on with a game for one player from its latest observation, and gives the same as `textarena_game`."""
    turns = []
    for move in moves:
        following, reward, terminated, truncated, info = env.step(move)
        turns.append((0, observation, _without_game_info(info)))
        assert not truncated
        if terminated:
            return turns, ({0: reward}, {0: info["game_info"]})
        assert reward == 0
        observation = following
    return turns, None


def _without_game_info(info):
    return {key: value for key, value in info.items() if key != "game_info"}


def steps_and_resets(env, actions):
    """Steps a local or a remote environment, with an unseeded reset after each episode."""
    results = []
    for action in actions:
        results.append(env.step(action))
        if any(results[-1][2:4]):
            results.append(env.reset())
    return results


def tracked_guess():
    import gem
    from gem.wrappers.episode_tracking_wrapper import EpisodeTrackingWrapper

    return EpisodeTrackingWrapper(gem.make("game:GuessTheNumber-v0-hard"))
