"""Keras networks, the policies made of them, and their exports. Internal."""
