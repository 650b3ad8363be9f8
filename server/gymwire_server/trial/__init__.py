"""Tries an environment's snapshots in a throw-away process, where a mistake harms nothing."""
