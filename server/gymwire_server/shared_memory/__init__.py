"""Memory that the front creates and its workers write to. It outlives a worker, and reading it wakes none."""
