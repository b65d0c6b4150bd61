"""Private: what operators see. Status, explanations, metrics and Flower's pages."""
