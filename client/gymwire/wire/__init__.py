"""Python values and spaces to and from protocol messages. Nothing here does I/O."""
