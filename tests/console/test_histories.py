from gymwire.v1.monitoring_pb2 import EpisodeTotals, Event
from gymwire.v1.service_pb2 import GetServerInfoResponse, ListPoolsResponse
from gymwire_server.console.histories import ServerHistory


def update(history, events=(), **pools):
    entries = [ListPoolsResponse.Entry(label=label, episodes=totals) for label, totals in pools.items()]
    history.update(GetServerInfoResponse(), ListPoolsResponse(pools=entries), list(events))


def test_the_pools_that_closed_last_are_kept_and_failed_ones_longer():
    history = ServerHistory("here", GetServerInfoResponse())
    update(history, [Event(number=1, pool_label="failed", source="error")])
    for number in range(30):
        update(history, old=None, **{f"short {number}": None})
    update(history)
    assert set(history.pools) == {"failed", "old", *(f"short {number}" for number in range(11, 30))}


def test_a_chart_leaves_out_episodes_from_before_the_console():
    history = ServerHistory("here", GetServerInfoResponse())
    update(history, old=EpisodeTotals(count=100, returns=100))
    update(history, old=EpisodeTotals(count=102, returns=114), new=EpisodeTotals(count=2, returns=6))
    returns = {
        label: [mean for _, mean in pool.details()["returns"]] for label, pool in history.pools.items()
    }
    assert returns == {"old": [7], "new": [3]}
