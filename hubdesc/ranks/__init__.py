"""Models that span several processes."""
