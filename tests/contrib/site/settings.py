import json
import os
import sys

from psycopg2.extensions import parse_dsn

if os.environ.get("SITE_DRIVER") == "psycopg2":
    sys.modules["psycopg"] = None

_database = parse_dsn(os.environ["SITE_DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "USER": _database.pop("user", ""),
        "OPTIONS": _database,
    },
    "lite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
}
DATABASES["default"]["OPTIONS"].update(json.loads(os.environ.get("SITE_OPTIONS", "{}")))
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "taskqueues.contrib.django"]
SECRET_KEY = "s3cret"
TASKQUEUES_APP = "tests.contrib.site.celery"
CELERY_IMPORTS = ["tests.contrib.site.tasks"]
TASKS = {
    "default": {
        "BACKEND": "taskqueues.contrib.django.backend.Backend",
        "QUEUES": ["default", "gpu", "mail"],
        "OPTIONS": {"queues": {"gpu": {"dimensions": {"gpu": "nvidia"}}}},
    }
}
INSTALLED_APPS += os.environ.get("SITE_APPS", "").split()
globals().update(json.loads(os.environ.get("SITE_SETTINGS", "{}")))
