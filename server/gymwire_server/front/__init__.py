"""The process that owns the port, the pools and the workers. It runs no environment code."""
