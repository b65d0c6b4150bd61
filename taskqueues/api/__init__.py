"""Private: what users hold. `taskqueues` and `App` export it."""
