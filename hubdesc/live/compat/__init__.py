"""Every private Paddle API that hubdesc uses. A new Paddle release is checked here."""

# ruff: noqa: F403
from hubdesc.live.compat.models import *
from hubdesc.live.compat.operators import *
from hubdesc.live.compat.optimizers import *
