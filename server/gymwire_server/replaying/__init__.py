"""Runs a saved failure again in this process, with the code that a worker runs it with."""
