"""`gymwire console`: a client of the servers that shows itself as a web page, on loopback only."""
