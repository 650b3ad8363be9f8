"""Lewis's signaling game: at once, in turns, and for a single agent."""
