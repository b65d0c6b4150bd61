"""The library's own tasks. They maintain the store, so they use it directly."""
