"""Statistics that merge, so that rows need to be read only once, in any number of places."""
