"""A Django project, which the tests run in processes of their own."""
