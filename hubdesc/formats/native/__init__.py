"""hubdesc's own format."""
