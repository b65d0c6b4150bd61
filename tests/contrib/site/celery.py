import os

from taskqueues import App

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tests.contrib.site.settings")

app = App("site")
app.config_from_object("django.conf:settings", namespace="CELERY")


@app.rolling_cursor(interval=86_400, timeout=60, scopes=os.environ.get("SITE_SCOPES", "a").split())
def daily(run):
    pass
