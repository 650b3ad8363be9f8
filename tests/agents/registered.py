"""What the tests' server imports."""

import gymnasium

from tests.agents.offline import refuse_other_hosts

refuse_other_hosts()

for name in (
    "Shop",
    "AsyncShop",
    "OverridingShop",
    "SavingShop",
    "ReplayedShop",
    "SharedTill",
    "Tools",
    "Vague",
):
    gymnasium.register(f"{name}-v0", f"tests.agents.openenv_classes:{name}")
gymnasium.register("SmallShop-v0", "tests.agents.openenv_classes:small_shop")
gymnasium.register("TrackedGuess-v0", "tests.agents.local_runs:tracked_guess")
