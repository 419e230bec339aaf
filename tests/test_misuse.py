import gc
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

import hubdesc
from tests.building import write_version


@pytest.mark.parametrize(
    ("args", "options"), [(["lac"], {}), ([], {"name": "lac", "version": "2"}), ([], {})]
)
def test_calling_module_as_in_paddlehub_points_to_load(args, options, monkeypatch):
    noise = []
    monkeypatch.setattr(sys, "unraisablehook", noise.append)
    with pytest.raises(hubdesc.UsageError, match=r"hubdesc\.load\("):
        hubdesc.Module(*args, **options)
    gc.collect()
    assert noise == []


def test_no_hint_for_a_wrong_key_writes_a_file(tmp_path):
    path, pem = write_version(tmp_path / "m", 1), serialization.Encoding.PEM
    key = ec.generate_private_key(ec.SECP256R1())
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    for use, given, cause in [
        (hubdesc.sign, public, "but a public one"),
        (hubdesc.sign, b"junk", "no private key"),
        (hubdesc.sign, ec.generate_private_key(ec.SECP384R1()), "P-256"),
        (lambda path, key: hubdesc.load(path, public_key=key), private, "but a private one"),
    ]:
        with pytest.raises(hubdesc.UsageError, match=cause) as caught:
            use(path, given)
        assert not any(part in str(caught.value) for part in ("-genkey", " -out ", ">"))


@pytest.mark.parametrize(
    ("path", "is_requirement"),
    [("pets>=1,<2", True), ("pets == 1.0", True), ("pets", False), ("lr=1", False)],
)
def test_a_requirement_without_a_store_points_to_store(path, is_requirement, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    is_no_path = sys.platform == "win32" and ">" in path
    with pytest.raises(hubdesc.UsageError if is_no_path else FileNotFoundError) as caught:
        hubdesc.load(path)
    assert ("store=" in str(caught.value)) == is_requirement


def test_the_command_line_calls_the_store_by_its_option(tmp_path):
    command = [sys.executable, "-m", "hubdesc", "export", "pets>=1", str(tmp_path / "m.onnx")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 2
    assert "as --store" in done.stderr
