from django.db import models


class Order(models.Model):
    item = models.TextField()


class Invoice(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
