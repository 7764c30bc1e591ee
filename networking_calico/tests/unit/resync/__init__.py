"""Plans, and the views of them."""
