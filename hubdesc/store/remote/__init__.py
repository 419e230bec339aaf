"""URLs: one client for each kind of store, and what they share. Imported when a URL is met."""
