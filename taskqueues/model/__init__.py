"""Private: plain values, and how they are read, checked and shown. It talks to no server."""
