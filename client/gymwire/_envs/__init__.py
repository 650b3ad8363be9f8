"""The objects that users hold. Their logic is asynchronous; `blocking` wraps it in the standard classes."""
