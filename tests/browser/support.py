import gymnasium

import gymwire_envs  # noqa: F401


def start(page, expect, console, env_id, seed=0, arguments=""):
    page.goto(f"{console.url}#play")
    page.get_by_label("Or any id").fill(env_id)
    page.get_by_label("Seed", exact=True).fill(str(seed))
    if arguments:
        page.get_by_text("Arguments, wrappers").click()
        page.get_by_label("Arguments, one on a line").fill(arguments)
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("heading", name=env_id)).to_be_focused()


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def way_to_the_prize(seed):
    """GoRight's moves up to its first +3: some lefts, to wait for the right status, and then rights."""
    for lefts in range(10):
        env = gymnasium.make("gymwire/GoRight-v0")
        env.reset(seed=seed)
        moves = [0] * lefts + [1] * 11
        rewards = [env.step(move)[1] for move in moves]
        if rewards[-1] == 3:
            return moves, rewards, env.unwrapped
    raise AssertionError("no wait leads to the prize")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
