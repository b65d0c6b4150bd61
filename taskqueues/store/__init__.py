"""Private: the jobs' tables, their states, and every statement on them."""
