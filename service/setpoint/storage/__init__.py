"""What workers keep in the store, and how any process reads it: the formats, owners' summaries, and a reader."""
