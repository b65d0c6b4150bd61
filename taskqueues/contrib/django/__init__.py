"""The Django app. `docs/django.md` describes it; its public names are there."""
