"""Reads, writes and claims the folders that a class names in `gymwire_directories`."""
