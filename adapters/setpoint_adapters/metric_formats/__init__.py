"""Other systems' metrics and notices, translated into events."""
