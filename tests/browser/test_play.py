import re

import gymnasium
import pytest

import gymwire
from tests.browser.support import fact, overflows, start, way_to_the_prize
from tests.console.envs import MARKUP

pytestmark = pytest.mark.browser


def discounted(rewards, discount):
    return f"{sum(discount**time * reward for time, reward in enumerate(rewards)):.6g}"


def test_goright_is_played_to_its_prize_and_branched(page, expect, console, screenshot):
    moves, rewards, local = way_to_the_prize(seed=1)
    page.goto(f"{console.url}#play")
    page.get_by_label("Seed", exact=True).fill("1")
    expect(page.get_by_role("button", name="T-maze")).to_be_visible()
    screenshot("picker")
    page.get_by_role("button", name="GoRight", exact=True).dblclick()
    expect(fact(page, "position")).to_have_text("0")
    for move in moves[:-1]:
        page.keyboard.press("ArrowRight" if move else "ArrowLeft")
    expect(fact(page, "lights")).to_have_text("[1, 1]")
    page.get_by_role("button", name="right", exact=True).click()
    expect(fact(page, "last reward")).to_have_text("3")
    expect(fact(page, "steps")).to_have_text(str(len(moves)))
    expect(fact(page, "position")).to_have_text("10")
    expect(fact(page, "status")).to_have_text(str(local.status))
    expect(fact(page, "previous status")).to_have_text(str(local.previous_status))
    expect(fact(page, "discounted return")).to_have_text(discounted(rewards, 0.9))
    page.get_by_label("Discount").fill("0.5")
    expect(fact(page, "discounted return")).to_have_text(discounted(rewards, 0.5))
    page.get_by_label("Discount").fill("2")
    expect(page.get_by_text("The discount must be")).to_be_visible()
    page.get_by_label("Discount").fill("0.9")

    before_entry = len(moves) - 2
    page.get_by_role("button", name=f"step {before_entry}: right").click()
    expect(fact(page, "position")).to_have_text("9")
    for key in ("a", "d", "d"):
        page.keyboard.press(key)
    expect(fact(page, "steps")).to_have_text(str(before_entry + 3))
    expect(page.locator("#tree button")).to_have_count(1 + len(moves) + 3)
    page.get_by_role("button", name="reward 3").click()
    page.keyboard.press("ArrowRight")
    expect(fact(page, "discounted return")).to_have_text(discounted([*rewards, 3], 0.9))
    screenshot("goright")
    assert len(console.ask("games")) == 1

    page.reload()
    expect(fact(page, "steps")).to_have_text(str(len(moves) + 1))
    page.keyboard.press("r")
    expect(fact(page, "position")).to_have_text("0")


def test_a_snapshot_is_saved_and_loaded(page, expect, console, client, tmp_path, screenshot):
    start(page, expect, console, "gymwire/DoubleGoRight-v0")
    page.keyboard.type("ddd")
    expect(fact(page, "position")).to_have_text("4")
    screenshot("double-goright")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save snapshot").click()
    path = tmp_path / download.value.suggested_filename
    download.value.save_as(path)
    env = client.make("gymwire/DoubleGoRight-v0")
    env.restore(gymwire.Snapshot.load(path))
    assert env.position == 4

    page.get_by_role("button", name="Close game").click()
    (tmp_path / "empty").touch()
    page.get_by_label("Snapshot file").set_input_files(tmp_path / "empty")
    page.get_by_role("button", name="Load").click()
    expect(page.locator("#notice")).to_contain_text("empty: ")
    page.get_by_label("Snapshot file").set_input_files(path)
    page.get_by_role("button", name="Load").click()
    expect(page.get_by_role("button", name=path.name)).to_be_visible()
    page.keyboard.press("d")
    expect(fact(page, "position")).to_have_text("5")


def test_the_t_maze_is_played_by_keyboard_alone_in_a_narrow_window(page, expect, console, screenshot):
    def tab_to(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            focused = page.locator(":focus")
            if focused.count() and re.search(name, focused.aria_snapshot().partition("\n")[0]):
                return
        raise AssertionError(f"Tab never reaches {name}")

    local = gymnasium.make("gymwire/TMaze-v0")
    right, wrong = ("ArrowUp", "ArrowDown") if local.reset(seed=0)[0][0] > 0 else ("ArrowDown", "ArrowUp")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(console.url)
    tab_to("Play")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="T-maze")).to_be_visible()
    assert not overflows(page)
    tab_to("any id")
    page.keyboard.type("gymwire/TMaze-v0")
    tab_to("Seed")
    page.keyboard.type("0\n")
    expect(page.get_by_role("heading", name="TMaze")).to_be_focused()
    for _ in range(11):
        page.keyboard.press(wrong)
    expect(fact(page, "last reward")).to_have_text("-1")
    expect(page.get_by_text("The episode has terminated")).to_be_visible()

    tab_to("step 11")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(fact(page, "steps")).to_have_text("10")
    page.keyboard.press("w" if right == "ArrowUp" else "s")
    expect(fact(page, "last reward")).to_have_text("1")
    assert not overflows(page)
    screenshot("narrow-play")


def test_a_maze_shows_its_values_on_demand(page, expect, console, screenshot):
    start(page, expect, console, "gymwire/GridMaze-v0")
    picture = page.locator("#frame img")
    plain = picture.get_attribute("src")
    expect(page.get_by_role("button", name="up", exact=True)).to_be_disabled()
    page.get_by_label("Show values and policy").check()
    expect(picture).not_to_have_attribute("src", plain)
    page.keyboard.press("ArrowUp")
    expect(page.locator("#notice")).to_contain_text("not legal")
    screenshot("gridmaze")
    page.get_by_label("Discount").fill("1")
    page.get_by_label("Show values and policy").focus()
    page.keyboard.type("sssaaa")
    expect(fact(page, "discounted return")).to_have_text("5")


def test_each_seat_of_the_signaling_game_sees_only_its_own(page, expect, console, screenshot):
    start(page, expect, console, "gymwire/SignalingTurns-v0", arguments="vocab=3\nhidden=2")
    expect(page.get_by_text("speaker to act")).to_be_visible()
    screenshot("signaling-speaker")
    page.get_by_role("button", name="1", exact=True).click()
    expect(page.get_by_text("listener to act")).to_be_visible()
    expect(page.locator("#frame img")).to_have_count(0)
    page.keyboard.press("2")
    expect(fact(page, "listener: last reward")).to_have_text("1")
    expect(page.locator("#frame img")).to_be_visible()
    screenshot("signaling-end")


def test_agents_that_act_at_once_choose_and_then_step(page, expect, console, screenshot):
    start(page, expect, console, "gymwire/Signaling-v0", arguments="hidden=1")
    page.get_by_label("listener action", exact=True).select_option("1")
    screenshot("signaling-parallel")
    page.get_by_role("button", name="Step", exact=True).click()
    expect(fact(page, "speaker: last reward")).to_have_text("1")


def test_another_packages_environment_is_played(page, expect, console, screenshot):
    start(page, expect, console, "FrozenLake-v1", arguments="is_slippery=False")
    page.keyboard.type("112122")
    expect(fact(page, "last reward")).to_have_text("1")
    expect(page.locator("#frame img")).to_be_visible()
    screenshot("frozen-lake")


def test_text_from_an_environment_stays_text(page, expect, console, screenshot):
    start(page, expect, console, "console/Talker-v0")
    page.keyboard.type("12")
    expect(page.locator("#notice")).to_contain_text(f"ZeroDivisionError: {MARKUP}")
    for place in ("#frame", "#actors", "#facts", "#tree"):
        expect(page.locator(place)).to_contain_text("<img src=x")
    expect(page.locator("main img, main b")).to_have_count(0)
    screenshot("play-error")
    page.keyboard.press("0")
    expect(fact(page, "steps")).to_have_text("2")
