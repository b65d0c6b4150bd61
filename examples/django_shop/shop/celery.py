import os

from taskqueues import App

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")

app = App("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
