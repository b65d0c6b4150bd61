import os
from pathlib import Path

from django.core.mail.backends.base import BaseEmailBackend

from tests.contrib.site.tasks import touch


class FailsOnce(BaseEmailBackend):
    def send_messages(self, messages):
        [message] = messages
        if not Path(os.environ["PROJECT_FOLDER"], f"refused {message.subject}").exists():
            touch(f"refused {message.subject}")
            raise ConnectionError
        touch(f"delivered {message.subject}")
        return 1
