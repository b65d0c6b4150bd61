"""Integrations with other frameworks. The rest of the library works without those installed."""
