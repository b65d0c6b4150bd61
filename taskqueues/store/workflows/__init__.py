"""Chains and chords: their steps, and what the end of one step does to the others."""
