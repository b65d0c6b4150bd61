"""Long runs on the local stack, outside `make test`."""
