"""The state of Celery's chains, groups and chords, and what one step's end does to the others.

A *workflow* is a canvas that has been sent, and a *step* is one task in it. Start with `steps.py`.
`chords.py` counts a chord's members, and `dependants.py` runs whenever a job ends.
"""
