"""Pure decisions: no I/O, no clock and no randomness."""
