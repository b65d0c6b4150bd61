"""The dashboard: Flower, extended with pages for queues, bots, jobs, schedules and limits.

Start with `server.py`, which lists the pages, and then `page.py`, their base class. A page yields
sections built from the classes in `cells.py`, and `templates/` renders them. Buttons post to
`action_page.py`, which runs one of `actions.py`. `flower_handlers.py` corrects Flower's own pages
and API.

Keep all uses of Flower's private names inside this package.
"""
