"""Starts a trial process. The worker passes its own id, and the descriptor of a connection."""

import sys

from gymwire_server.loading import collector_paused

if __name__ == "__main__":
    with collector_paused():
        from gymwire_server.trial.serving import main

    main(*map(int, sys.argv[1:]))
