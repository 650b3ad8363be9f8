"""Generated stubs of the gymwire.v1 protocol."""
