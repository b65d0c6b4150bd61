from django.test import TestCase

from shop.models import Invoice
from shop.orders import place
from shop.tasks import invoice
from taskqueues.testing import assert_enqueued, drain


class Orders(TestCase):
    def test_an_order_is_invoiced(self):
        place("tea")
        assert_enqueued(invoice)
        drain()
        assert Invoice.objects.get().order.item == "tea"

    def test_a_failed_order_leaves_no_job(self):
        with self.assertRaisesMessage(ValueError, "out of stock"):
            place("moon")
        assert_enqueued(invoice, count=0)
