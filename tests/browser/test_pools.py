import re

import pytest

import gymwire
from tests.browser.support import fact, overflows, start
from tests.console.actor import stepping
from tests.console.envs import MARKUP
from tests.console.support import IMPORTS, ConsoleProcess
from tests.support.servers import ServerProcess, eventually

pytestmark = pytest.mark.browser

POSITIVE = re.compile(r"[1-9]")


def choose_pool(page, env_id):
    page.locator("#pools tr", has_text=env_id).filter(has_not_text="closed").get_by_role("button").press(
        "Enter"
    )


def test_a_pool_that_another_process_steps_is_watched_until_an_error_arrives(
    page, expect, console, server, screenshot
):
    page.goto(console.url)
    expect(page.locator("#servers")).to_contain_text(f"{server.address}serving")
    with stepping(server.address, "console/Talker-v0", 4) as actor:
        choose_pool(page, "console/Talker-v0")
        expect(page.locator("#return-chart strong")).to_have_text("10")
        expect(page.locator("#length-chart strong")).to_have_text("5")
        expect(page.locator("#rate-chart strong")).to_have_text(POSITIVE)
        expect(page.locator("#log")).to_contain_text(f"slot 3 stdout  starting {MARKUP}")
        expect(page.locator("#slot-observation")).to_contain_text(MARKUP)
        page.get_by_text("Workers that hold").click()
        expect(page.locator("#workers")).to_contain_text("MiB")
        expect(page.get_by_text("No environment has failed")).to_be_visible()
        actor.stdin.write(b"fail\n")
    error = page.locator("#errors details")
    expect(error).to_contain_text(f"ZeroDivisionError: {MARKUP}")
    expect(error).to_contain_text("slot 3")
    error.locator("summary").click()
    expect(page.get_by_text("This pool is closed")).to_be_visible()
    expect(error.get_by_text("raise ZeroDivisionError(MARKUP)")).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)
    screenshot("pools-error")
    page.set_viewport_size({"width": 360, "height": 700})
    assert not overflows(page)
    screenshot("narrow-pools")


def test_an_observation_is_a_plot_a_picture_or_text(page, expect, console, server, screenshot):
    page.goto(console.url)
    with stepping(server.address, "CartPole-v1", 16), stepping(server.address, "console/PixelCartPole-v0", 2):
        choose_pool(page, "console/PixelCartPole-v0")
        expect(page.locator("#slot-observation img")).to_be_visible()
        screenshot("pools-picture")
        choose_pool(page, "CartPole-v1")
        expect(page.locator("#slot-observation rect")).to_have_count(4)
        expect(page.locator("#return-chart polyline")).to_have_attribute("points", re.compile(r"(\S+ ){4}"))
        screenshot("pools")
        page.emulate_media(color_scheme="dark")
        page.get_by_label("As text").check()
        expect(page.locator("#slot-observation pre")).to_have_text(re.compile(r"^\[.*,.*,.*,.*\]$"))
        screenshot("pools-dark")
        page.get_by_label("Slot", exact=True).fill("16")
        expect(page.locator("#slot-observation")).to_contain_text("slots 0 to 15")


def test_a_lost_server_shows_as_such_and_the_page_recovers(page, expect, screenshot):
    with (
        ServerProcess(workers=1, imports=IMPORTS) as first,
        ConsoleProcess("--address", first.address, "--timeout", 2) as console,
    ):
        start(page, expect, console, "gymwire/GoRight-v0")
        page.keyboard.type("dd")
        expect(fact(page, "position")).to_have_text("2")
        with gymwire.make("console/Talker-v0", address=first.address) as env, pytest.raises(gymwire.EnvError):
            env.reset()
            env.step(2)
        eventually(lambda: console.ask("overview")["errors"])
        first.kill()
        expect(page.locator("#connection")).to_contain_text(f"Lost the server at {first.address}")
        page.keyboard.press("d")
        expect(page.locator("#notice")).to_contain_text("cannot reach")
        page.get_by_role("link", name="Pools").click()
        expect(page.locator("#servers")).to_contain_text("lost")
        screenshot("lost")

        with ServerProcess(workers=1, imports=IMPORTS, port=first.port):
            expect(page.locator("#servers tr")).to_have_text([re.compile("serving")])
            expect(page.locator("#connection")).to_be_hidden()
            expect(page.locator("#errors")).to_contain_text("ZeroDivisionError")
            page.get_by_role("link", name="Play").click()
            page.get_by_role("button", name="right", exact=True).click()
            expect(fact(page, "position")).to_have_text("3")
    expect(page.locator("#connection")).to_contain_text("The console does not answer")
