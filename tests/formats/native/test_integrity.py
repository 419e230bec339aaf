import dataclasses

import numpy as np
import pytest

import hubdesc
from hubdesc.descriptor import wire_form
from hubdesc.descriptor.module_desc import ModuleDesc
from tests.building import files_in, flip, version_of, write, write_version
from tests.fuzz.targets import HEADER, sealed

DAMAGE = {
    "flip the first bit": lambda file: flip(file, 0),
    "flip the last bit": lambda file: flip(file, -1),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "grow": lambda file: file.write_bytes(file.read_bytes() + b"\0"),
    "remove": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_to_any_file_is_an_error_that_names_it(tmp_path, damage):
    names = list(files_in(write_version(tmp_path, 1)))
    assert len(names) == 4
    for name in names:
        whole = (tmp_path / name).read_bytes()
        damage(tmp_path / name)
        with pytest.raises(hubdesc.IntegrityError) as caught:
            hubdesc.load(tmp_path)
        assert name in str(caught.value)
        (tmp_path / name).write_bytes(whole)
    assert version_of(hubdesc.load(tmp_path)) == 1


def test_all_damaged_files_are_reported_together(tmp_path):
    first, second = sorted(write_version(tmp_path, 1).glob("weights-*"))
    first.unlink()
    flip(second, -1)
    with pytest.raises(hubdesc.IntegrityError) as caught:
        hubdesc.load(tmp_path)
    assert (caught.value.missing, caught.value.changed) == ((first.name,), (second.name,))


def test_without_verify_only_digests_are_skipped_and_converting_checks_them(tmp_path):
    file = next(write_version(tmp_path / "a", 1).glob("weights-*"))
    flip(file, -1)
    for options in ({}, {"max_shard_size": 10**6}):
        with pytest.raises(hubdesc.IntegrityError, match=file.name):
            hubdesc.load(tmp_path / "a", verify=False).save(tmp_path / "b", **options)
    assert not (tmp_path / "b").exists()
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(hubdesc.IntegrityError, match="is cut"):
        hubdesc.load(tmp_path / "a", verify=False)


def test_a_file_that_changes_after_loading_is_checked_again(tmp_path):
    module = hubdesc.load(write_version(tmp_path, 1))
    for file in (*tmp_path.glob("weights-*"), *module.assets.values()):
        flip(file, -1)
    for use in (lambda: module.weights["a.weight"], lambda: dict(module.assets)):
        with pytest.raises(hubdesc.IntegrityError):
            use()


def rewrite(folder, change):
    desc, manifest = wire_form.read(ModuleDesc, (folder / "hubdesc.pb").read_bytes(), None, 10**8)
    (folder / "hubdesc.pb").write_bytes(wire_form.write(*change(desc, manifest), None, 10**8))


@pytest.mark.parametrize(
    "path", ["../secret", "/etc/hosts", "assets-00000000/../../secret", "assets-00000000/a\\b", "hubdesc.pb"]
)
def test_a_manifest_cannot_point_elsewhere(tmp_path, path):
    def change(desc, manifest):
        return desc, dataclasses.replace(
            manifest, assets=(dataclasses.replace(manifest.assets[0], path=path),)
        )

    rewrite(write_version(tmp_path, 1), change)
    with pytest.raises(hubdesc.DecodeError, match="outside a module's layout"):
        hubdesc.load(tmp_path)


def test_the_descriptor_and_the_weights_must_agree(tmp_path):
    def change(desc, manifest):
        params = {**desc.params, "a.weight": hubdesc.ParamSpec(shape=(10, 10))}
        return dataclasses.replace(desc, params=params), manifest

    rewrite(write_version(tmp_path, 1), change)
    with pytest.raises(hubdesc.DecodeError, match=r"(?s)disagree.*a.weight"):
        hubdesc.load(tmp_path)


def test_a_module_with_unknown_fields_is_read_but_not_converted(tmp_path):
    file = write_version(tmp_path / "a", 1) / "hubdesc.pb"
    file.write_bytes(sealed(2, file.read_bytes()[HEADER:] + b"\xf8\x07\x01"))
    module = hubdesc.load(tmp_path / "a")
    assert version_of(module) == 1
    with pytest.raises(hubdesc.VersionError, match="upgrade"):
        module.save(tmp_path / "b")


def test_shards_keep_to_their_size_and_can_be_joined_again(tmp_path):
    arrays = {str(i): np.arange(size, dtype="float32") for i, size in enumerate([10, 10, 10, 500, 0, 10])}
    write(tmp_path / "a", arrays, max_shard_size=80)
    assert len(list((tmp_path / "a").glob("weights-*"))) == 4
    hubdesc.load(tmp_path / "a").save(tmp_path / "a", overwrite=True, max_shard_size=10**6)
    assert len(list((tmp_path / "a").glob("weights-*"))) == 1
    np.testing.assert_equal(dict(hubdesc.load(tmp_path / "a").weights), arrays)


def test_tensors_larger_than_a_piece(tmp_path):
    arrays = {"large": np.arange(5_000_001), "small": np.arange(3, dtype="int8")}
    np.testing.assert_equal(dict(hubdesc.load(write(tmp_path, arrays)).weights), arrays)


def test_a_pin_holds_for_local_modules_too(tmp_path):
    digest = hubdesc.load(write_version(tmp_path, 1)).digest
    assert hubdesc.load(tmp_path, digest=f" {digest.upper()}\n").digest == digest
    with pytest.raises(hubdesc.IntegrityError, match="pinned"):
        hubdesc.load(write_version(tmp_path, 2), digest=digest)
    with pytest.raises(hubdesc.UsageError, match="64 hexadecimal"):
        hubdesc.load(tmp_path, digest="../x")


def test_failed_look_ups_are_also_the_built_in_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere") as caught:
        hubdesc.load(tmp_path / "nowhere")
    assert isinstance(caught.value, hubdesc.HubDescError)
    with pytest.raises(KeyError, match="Did you mean 'a.weight'") as caught:
        hubdesc.load(write_version(tmp_path, 1)).weights["a.weights"]
    assert isinstance(caught.value, hubdesc.HubDescError)
