"""The public names that read or write models. `hubdesc` imports them, and so the store, on first use."""

from hubdesc.api.checkpoints import Checkpoints
from hubdesc.api.loading import load
from hubdesc.api.module import Module
from hubdesc.api.saving import pack, save, sign
from hubdesc.api.verification import Verdict, verify

__all__ = ["Checkpoints", "Module", "Verdict", "load", "pack", "save", "sign", "verify"]
