"""Environments as an OpenEnv user writes them."""

import asyncio
import enum
import random

from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State
from pydantic import Field, field_validator


class Mood(enum.Enum):
    GLAD = "glad"
    SORRY = "sorry"


class Order(Action):
    item: str
    count: int = Field(default=1, ge=1)

    @field_validator("item")
    @classmethod
    def _is_lower_case(cls, item):
        if not item.islower():
            raise ValueError("items are in lower case")
        return item


class Receipt(Observation):
    text: str
    mood: Mood = Mood.GLAD
    sold: tuple[str, ...] = ()
    prices: dict[int, float] = Field(default_factory=dict)


class Shop(Environment):
    def __init__(self, stock=6):
        super().__init__()
        self.stock, self.left, self.orders = stock, stock, []
        self._state = State()

    def reset(self, seed=None, episode_id=None, greeting="Hello"):
        if seed is not None:
            random.seed(seed)
        self.left, self.orders, self._state = self.stock, [], State(episode_id=episode_id, step_count=0)
        return Receipt(text=f"{greeting}, customer {random.randrange(1000)}", metadata={"left": self.left})

    def step(self, action: Order):
        return self._sell(action)

    def _sell(self, order):
        self._state.step_count += 1
        self.orders.append(order)
        self.left -= order.count
        price = random.random()
        return Receipt(
            text=f"{order.count} {order.item}",
            mood=Mood.GLAD if self.left > 0 else Mood.SORRY,
            sold=tuple(each.item for each in self.orders),
            prices={order.count: price, 0: float("nan")},
            reward=price if order.count > 1 else None,
            done=self.left <= 0,
        )

    @property
    def state(self):
        return self._state

    def restock(self, count):
        self.left += count
        return self.left

    async def count_later(self):
        await asyncio.sleep(0)
        return self.left


def small_shop():
    return Shop(stock=2)


class AsyncShop(Shop):
    async def reset(self, seed=None):
        await asyncio.sleep(0)
        return super().reset(seed)

    async def step(self, action):
        await asyncio.sleep(0)
        return self._sell(action)


class OverridingShop(Shop):
    def step(self, action):
        raise AssertionError("OpenEnv's server would call step_async")

    async def step_async(self, action):
        await asyncio.sleep(0)
        return self._sell(action)


class SavingShop(Shop):
    gymwire_snapshot = True
    gymwire_shared = ("stock",)

    def clone_state(self):
        return self.left, [order.model_dump() for order in self.orders], self._state.model_dump()

    def restore_state(self, saved):
        self.left, self.orders, self._state = (
            saved[0],
            [Order(**each) for each in saved[1]],
            State(**saved[2]),
        )


class ReplayedShop(Shop):
    gymwire_snapshot = "replay"


TILL = {"sales": 0}


class SharedTill(Shop):
    def step(self, action: Order):
        TILL["sales"] += 1
        return Receipt(text=f"sale {TILL['sales']}")


class Tools(MCPEnvironment):
    def __init__(self):
        server, self.total = FastMCP("sums"), 0

        @server.tool
        def add(amount: int) -> int:
            self.total += amount
            return self.total

        super().__init__(server)

    def reset(self, seed=None, **options):
        self.total = 0
        return Observation()

    def _step_impl(self, action: Action, **options):
        raise AssertionError("it has only tools")

    @property
    def state(self):
        return State()


class Vague(Environment):
    def reset(self):
        return Observation()

    def step(self, action):
        return Observation()

    @property
    def state(self):
        return State()
