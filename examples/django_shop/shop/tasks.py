from celery import shared_task

from shop.models import Invoice


@shared_task(atomic=True)
def invoice(order_id: int) -> str:
    made = Invoice.objects.create(order_id=order_id)
    return f"invoice for {made.order.item}"
