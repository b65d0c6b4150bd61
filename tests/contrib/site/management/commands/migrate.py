"""Another app's replacement for `migrate`."""

from django.core.management.commands import migrate


class Command(migrate.Command):
    def handle(self, *args, **options):
        self.stdout.write("the site's migrate")
        return super().handle(*args, **options)
