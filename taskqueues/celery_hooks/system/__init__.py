"""The library's own tasks. They keep the store in order, so they use it directly."""
