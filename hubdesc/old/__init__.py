"""What only formats 1 and 2 need. Each function gives old data the form that is written today."""
