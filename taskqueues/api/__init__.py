"""Private: the code behind `enqueue`, `app.jobs` and `app.limits`, which users call."""
