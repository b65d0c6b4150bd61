"""The Django app. `docs/django.md` describes it and lists its public names.

Start with `apps.py`, which hooks into Django. `transactions.py` makes jobs commit with Django's
transactions, `conf.py` reads its settings, and `backend.py` implements its Tasks API.
"""
