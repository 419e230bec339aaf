import base64
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

import hubdesc
from hubdesc.descriptor import wire_form
from tests.building import flip, sample, version_of, write_keys, write_version

PEM = serialization.Encoding.PEM


@pytest.fixture
def keys(tmp_path):
    return write_keys(tmp_path, "release")


@pytest.fixture
def signed(tmp_path, keys):
    hubdesc.sign(write_version(tmp_path / "m", 1), keys[0])
    return tmp_path / "m"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_openssl_agrees_both_ways(tmp_path):
    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=tmp_path, check=True, capture_output=True)

    openssl("ecparam -name prime256v1 -genkey -out k.pem")
    openssl("ec -in k.pem -pubout -out k.pub")
    hubdesc.sign(write_version(tmp_path / "m", 1), tmp_path / "k.pem")
    openssl("dgst -sha256 -verify k.pub -signature m/hubdesc.sig m/hubdesc.pb")
    openssl("dgst -sha256 -sign k.pem -out m/hubdesc.sig m/hubdesc.pb")
    assert version_of(hubdesc.load(tmp_path / "m", public_key=tmp_path / "k.pub")) == 1


@pytest.mark.parametrize("copy", ["{}/c", "{}/c.zip", "{}/c.tar.gz", "memory://{}/c", "memory://{}/c.zip"])
def test_it_travels_with_a_copy_and_can_be_made_there(tmp_path, keys, signed, copy):
    copy, others = copy.format(tmp_path.as_posix()), write_keys(tmp_path, "other")
    hubdesc.load(signed).save(copy)
    hubdesc.load(copy).save(tmp_path / "back", max_shard_size=400)  # split as it was
    for place in (copy, tmp_path / "back"):
        assert version_of(hubdesc.load(place, public_key=keys[1])) == 1
    hubdesc.sign(copy, others[0])
    assert hubdesc.load(copy, public_key=others[1]).digest == hubdesc.load(signed).digest
    assert hubdesc.verify(copy, public_key=others[1]) == hubdesc.verify(signed, public_key=keys[1])


@pytest.mark.parametrize("change", ["desc", "shards", "overwrite"])
def test_a_change_removes_it_and_says_so(tmp_path, keys, signed, change):
    module, target = hubdesc.load(signed), signed if change == "overwrite" else tmp_path / "changed"
    with pytest.warns(hubdesc.HubDescWarning, match="signature"):
        if change == "overwrite":
            write_version(signed, 2)
        else:
            options = (
                {"desc": module.desc.edit(trainable=False)} if change == "desc" else {"max_shard_size": 10**6}
            )
            module.save(target, **options)
    with pytest.raises(hubdesc.IntegrityError, match="no signature"):
        hubdesc.load(target, public_key=keys[1])


@pytest.mark.parametrize("fault", ["other key", "hubdesc.sig", "hubdesc.pb", "no signature", "other format"])
def test_nothing_is_parsed_without_a_fitting_signature(tmp_path, keys, signed, monkeypatch, fault):
    key = write_keys(tmp_path, "other")[1] if fault == "other key" else keys[1]
    if fault.startswith("hubdesc"):
        flip(signed / fault, -1)
    elif fault == "no signature":
        (signed / "hubdesc.sig").unlink()
    elif fault == "other format":
        signed = sample("word2vec", tmp_path)
    monkeypatch.setattr(wire_form, "read", lambda *_: pytest.fail("the descriptor was parsed"))
    with pytest.raises(hubdesc.IntegrityError, match="sign"):
        hubdesc.load(signed, public_key=key)
    assert not hubdesc.verify(signed, public_key=key).ok


def test_a_key_makes_every_file_verified(keys, signed):
    flip(next(signed.glob("weights-*")), -1)
    with pytest.raises(hubdesc.IntegrityError):
        hubdesc.load(signed, public_key=keys[1], verify=False)
    with pytest.raises(hubdesc.IntegrityError):
        hubdesc.sign(signed, keys[0])


def test_keys_as_users_hold_them(tmp_path, keys, signed):
    pem = keys[1].read_bytes()
    keys[1].write_bytes(b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"))
    for key in (keys[1], str(keys[1]), pem, pem.decode(), serialization.load_pem_public_key(pem)):
        assert hubdesc.verify(signed, public_key=key).ok


def test_a_secret_that_is_encoded_or_unset_is_not_taken_for_a_file(keys, signed):
    for secret in (base64.b64encode(keys[0].read_bytes()).decode(), ""):
        with pytest.raises(hubdesc.UsageError, match=r"^this is no private key in PEM form"):
            hubdesc.sign(signed, secret)


def test_unusable_keys_are_named_and_never_shown(tmp_path, keys, signed):
    def pem(key, encryption=None):
        return key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, encryption or serialization.NoEncryption()
        )

    locked = pem(ec.generate_private_key(ec.SECP256R1()), serialization.BestAvailableEncryption(b"word"))
    for key, message in [
        (pem(ed25519.Ed25519PrivateKey.generate()), "P-256"),
        (pem(ec.generate_private_key(ec.SECP384R1())), "P-256"),
        (locked, "password"),
        (keys[1], "no private key"),
        (None, "no private key"),
        (tmp_path / "nothing.pem", "nothing.pem"),
    ]:
        with pytest.raises(hubdesc.HubDescError, match=message):
            hubdesc.sign(signed, key)
    secret = keys[0].read_text()
    with pytest.raises(hubdesc.UsageError, match="no public key") as caught:
        hubdesc.load(signed, public_key=secret)
    assert secret.splitlines()[1] not in str(caught.value)
    with pytest.raises(hubdesc.UsageError, match="Convert it first"):
        hubdesc.sign(sample("word2vec", tmp_path), keys[0])
