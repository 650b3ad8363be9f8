"""`gymwire.Archive`: many states in one SQLite file. docs/archives.md describes the format."""
