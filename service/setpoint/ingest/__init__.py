"""The loops that turn other systems' metrics into events: the scraper, and the readers of foreign topics."""
