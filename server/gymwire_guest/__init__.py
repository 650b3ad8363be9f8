"""Runs environments in another interpreter, the guest, on behalf of a worker.

Nothing of gymwire is installed there. So this package needs only Python 3.7, NumPy, and `gym` or `gymnasium`.
"""
