"""Finding lost messages, dead messages and lapsed leases."""
