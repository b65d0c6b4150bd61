"""`make chaos`: a mixed load while every part is killed, frozen, wiped and restarted."""
