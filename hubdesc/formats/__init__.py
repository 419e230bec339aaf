"""The formats that hubdesc reads, each into one common shape."""
