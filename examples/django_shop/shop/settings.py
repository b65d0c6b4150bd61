import os

from psycopg2.extensions import parse_dsn

_database = parse_dsn(os.environ["DATABASE_URL"])

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": _database,
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["taskqueues.contrib.django", "shop"]
SECRET_KEY = "only an example"
