"""Answers "why is my job not running?"."""
