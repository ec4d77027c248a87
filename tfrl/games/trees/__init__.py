"""Games that are small enough to enumerate, and exact best responses in them."""
