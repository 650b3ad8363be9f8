"""Lets the environments of one worker wait at the same time.

Only an environment's own code leaves the worker's thread, for its slot's *lane*. All of gymwire's code stays
on that thread, in *fibers* that take turns, and so needs no locks.
"""
