"""What each released format looks like, as that release wrote it, for later releases to open."""
