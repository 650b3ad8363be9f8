"""A pool as the client holds it: on one or more servers, through whatever happens to them."""
