"""The real Flower, with more pages. Uses of Flower's private names stay in this package."""
