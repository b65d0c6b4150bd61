"""How a worker or a producer reaches PostgreSQL and Redis: directly, or through the gateway."""
