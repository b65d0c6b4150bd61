"""The side of a Python worker or producer that has only the gateway's URL and a token."""
