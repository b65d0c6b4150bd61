"""Empty, but required: Django only sends migration signals to apps with a `models` module."""
