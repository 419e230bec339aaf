"""A pytest plugin that makes the tests run as where the compiled codec could not be built."""

import sys

sys.modules["hubdesc.values._compiled"] = None
