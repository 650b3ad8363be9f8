"""The process that hosts environments. A shard is the part of one pool that lives in it."""
