"""Bridges show environments of GEM, TextArena and OpenEnv as Gymnasium's or PettingZoo's.

None of those packages is imported before it is needed. Their classes are recognised by the names of their bases.
"""
