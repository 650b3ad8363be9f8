"""The worker's side of environments that run in another interpreter. `gymwire_guest` is the other side."""
