"""Reading text and files as people type them."""
