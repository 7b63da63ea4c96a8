"""Readers of specs, settings and recordings, in the encodings and layouts in which people save them."""
