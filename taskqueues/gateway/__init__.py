"""The gateway: a worker whose task functions run elsewhere, and a producer for others.

A client is trusted with nothing but plain data. The gateway builds the jobs that it sends, chooses
the jobs that it gets, and does all that follows from an outcome. What the gateway keeps in memory
can be lost at any moment.
"""
