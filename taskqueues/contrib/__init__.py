"""Integrations. The rest of the library runs without the packages that these need."""
