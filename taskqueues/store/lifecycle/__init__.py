"""A job's changes of state. `transitions.py` lists them all."""
