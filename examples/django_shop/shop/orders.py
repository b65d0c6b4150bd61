from celery.result import AsyncResult
from django.db import transaction

from shop.models import Order
from shop.tasks import invoice


@transaction.atomic
def place(item: str) -> AsyncResult:
    result = invoice.delay(Order.objects.create(item=item).pk)
    if item == "moon":
        raise ValueError("out of stock")
    return result
