"""Every private Paddle API that hubdesc uses. A new Paddle release is checked here."""

# ruff: noqa: F403
from hubdesc.model.internals.compiled import *
from hubdesc.model.internals.models import *
