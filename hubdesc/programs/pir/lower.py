"""The old name of `lower_traced`."""

from hubdesc.graphs.pir.reading import lower_traced

lower_program = lower_traced
