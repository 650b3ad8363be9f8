import warnings
from contextlib import contextmanager


@contextmanager
def all_warnings(action):
    """`catch_warnings(action=)`, which Python 3.10 lacks. Gives the list of the warnings that were shown."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter(action)
        # The collector may at any moment find something that an earlier test left open.
        warnings.simplefilter("ignore", ResourceWarning)
        yield seen
