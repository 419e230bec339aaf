"""The compiled codec, built from c/. Each function gives NotImplemented where Python must decide."""

from typing import Any

from hubdesc.values.decoder import Decoder
from hubdesc.values.encoder import Encoder

def write(value: Any, limit: int, encoder: Encoder, /) -> Any:
    """The sealed bytes. Calls the encoder's `part` and `measure`."""

def read(data: bytes, decoder: Decoder, /) -> Any:
    """The inert value in sealed bytes. Calls the decoder's `part`."""
