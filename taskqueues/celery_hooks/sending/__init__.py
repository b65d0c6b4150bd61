"""Celery's part in sending: its routing, its messages and its remote control."""
