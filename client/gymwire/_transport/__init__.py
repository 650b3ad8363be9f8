"""One gRPC stream on one connection, blocking or under asyncio."""
