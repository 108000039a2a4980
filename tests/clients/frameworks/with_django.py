from os import environ as env

import django
from django.conf import settings
from django.db import connection, models, transaction
from idle import idle

account = {key: env[f"DB_{key}"] for key in ("NAME", "USER", "PASSWORD", "HOST", "PORT")}
options = {"init_command": "SET sql_mode='STRICT_TRANS_TABLES'"}
database = {"ENGINE": "django.db.backends.mysql", "CONN_MAX_AGE": None, "OPTIONS": options}
settings.configure(DATABASES={"default": database | account})
django.setup()


class Note(models.Model):
    body = models.TextField()

    class Meta:
        app_label = "notes"
        db_table = "notes"


with transaction.atomic():
    note, _ = Note.objects.get_or_create(body="hello")
assert connection.is_usable()
print(Note.objects.get(pk=note.pk).body)
idle()
