"""The worker's side of workflows that are written as functions.

Each attempt runs the task's function from the top. Its steps and waits, together called *parts*,
have names, and their outcomes are saved. When an attempt reaches a part that an earlier one has
finished, it gets the saved value or error, and so takes the same branch again.

`api/current.py` has the public methods, and `store/functions/` the storage. Start with `parts.py`.
"""
