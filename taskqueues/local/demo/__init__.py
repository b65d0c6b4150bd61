"""`taskqueues demo`. It runs real jobs, and prints and checks what actually happened.

Start with `tour.py`, the default demo. `fleet.py` is the one for `--tasks`. Both use the harness in
`stage.py` and the app in `tasks.py`.
"""
