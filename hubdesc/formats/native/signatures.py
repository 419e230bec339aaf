"""ECDSA on P-256 with SHA-256 over the descriptor, which holds the digest of every other file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from hubdesc.errors import UnsupportedError, UsageError
from hubdesc.formats.native.assets import local_file
from hubdesc.store.files import naming
from hubdesc.store.locations import Location

try:
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
except ImportError as error:
    raise UnsupportedError(
        "signatures need the package cryptography", features=["sign"], hint='Install hubdesc\'s "sign" extra.'
    ) from error

if TYPE_CHECKING:
    # A PEM file, its content, or a key of the package cryptography.
    PrivateKey = Location | bytes | ec.EllipticCurvePrivateKey
    PublicKey = Location | bytes | ec.EllipticCurvePublicKey

# What a CI secret holds: PEM, base64 of it, or nothing if it is unset.
_KEY_ITSELF = re.compile(r"-----(BEGIN|END)|\A([A-Za-z0-9][A-Za-z0-9+/=\s]{99,})?\Z")
# No command to paste: it would write over the key that has the name in it.
_HINTS = {
    "private": "Give the file that starts with BEGIN EC PRIVATE KEY or BEGIN PRIVATE KEY. "
    'The guide "Package and publish a module" shows how to make a first one.',
    "public": "Give the file that starts with BEGIN PUBLIC KEY. `openssl pkey -pubout -in KEY` prints it.",
}


def signer(private_key: PrivateKey) -> Callable[[bytes], bytes]:
    key = _key(private_key, "private", lambda pem: serialization.load_pem_private_key(pem, None))
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise UsageError("signing needs the private key, and this is the public one")
    return lambda message: key.sign(message, ec.ECDSA(hashes.SHA256()))


def checker(public_key: PublicKey) -> Callable[[bytes, bytes], bool]:
    key = _key(public_key, "public", serialization.load_pem_public_key)
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise UsageError("checking needs the public key, and this is the private one")

    def fits(signature: bytes, message: bytes) -> bool:
        try:
            key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
        except InvalidSignature:
            return False
        return True

    return fits


def _key(given: object, kind: str, parse: Callable[[bytes], Any]) -> object:
    """No message repeats `given`, which may be the secret itself."""
    if isinstance(given, str) and _KEY_ITSELF.search(given) and not os.path.isfile(given):
        given = given.encode()
    if isinstance(given, str | os.PathLike):
        with naming(file := local_file(given)):
            return _key(file.read_bytes(), kind, parse)
    key = _parsed(given, kind, parse) if isinstance(given, bytes) else given
    if not isinstance(getattr(key, "curve", None), ec.SECP256R1):
        raise UsageError(f"this is no {kind} key on the curve P-256", hint=_HINTS[kind])
    return key


def _parsed(pem: bytes, kind: str, parse: Callable[[bytes], Any]) -> object:
    try:
        return parse(pem)
    except TypeError:
        hint = "Decrypt it with cryptography's load_pem_private_key, and pass the key object to hubdesc.sign."
        raise UsageError("the private key has a password", hint=hint) from None
    except (ValueError, UnsupportedAlgorithm):
        other = "public" if kind == "private" else "private"
        found = f", but a {other} one" if f"{other.upper()} KEY-----".encode() in pem else ""
        raise UsageError(f"this is no {kind} key in PEM form{found}", hint=_HINTS[kind]) from None
