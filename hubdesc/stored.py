"""The public names that read or write models. `hubdesc` imports them, and so the store, on first use."""

from hubdesc.checkpoints import Checkpoints
from hubdesc.loading import load
from hubdesc.module import Module
from hubdesc.saving import pack, save, sign
from hubdesc.verifying import Verdict, verify

__all__ = ["Checkpoints", "Module", "Verdict", "load", "pack", "save", "sign", "verify"]
