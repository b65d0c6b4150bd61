"""Probation: keeping jobs from a bot, or a unit, whose jobs fail while others' do not.

A settle that fails a job adds to its bot's and its units' streaks (`streaks.py`). A poll then asks
for the bot's standing (`standing.py`), which reads what the rest of the crew has done
(`evidence.py`) and applies the rules (`rules.py`). No process remembers anything, and a job that
succeeds writes nothing: its row in `ended_jobs` is the evidence.
"""
