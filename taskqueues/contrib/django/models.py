"""Django sends its migration signals only for apps that have this module."""
