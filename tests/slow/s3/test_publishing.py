"""A store of named modules in a bucket."""

import itertools
import json
import subprocess

import pytest

import hubdesc
from hubdesc.store import locks
from hubdesc.testing import assert_same
from tests.examples import ROOT
from tests.store.releases import (
    KEY,
    listed,
    race,
    release,
    rivals_in,
    shell_environment,
    value_of,
    write_keys,
)

pytestmark = pytest.mark.filterwarnings("ignore:waiting for another")


@pytest.mark.parametrize("ignores_conditions", [False, True])
def test_publishers_that_race(s3, tmp_path, ignores_conditions):
    s3.gate.ignores_conditions = ignores_conditions
    winner = race(tmp_path, f"{s3.url}/store")
    assert rivals_in(s3.objects(), winner) == s3.uploads() == []


def test_a_publisher_that_is_cut_off_at_a_change_is_healed(s3, tmp_path, monkeypatch):
    """From one request on nothing of its work arrives, which is all that a bucket sees of a kill."""
    monkeypatch.setattr(locks, "_BEATS", 0.002)
    source, outcomes = release(tmp_path / "m", key=KEY), set()
    for step in itertools.count(0, 2):  # every step would take twice as long
        store, changes = f"{s3.url}/{step}", []

        def cut_off(handler, step=step, changes=changes):
            if handler.command not in ("HEAD", "GET") and "partNumber" not in handler.path:
                changes.append(handler.path)
            return len(changes) > step and handler.refuse(403, "AccessDenied")

        s3.gate.before = cut_off
        try:
            hubdesc.publish(source, store)
        except hubdesc.StorageError:
            assert len(changes) > step
        s3.gate.before = lambda _: False
        is_published = any(key.startswith(f"{step}/") and "index.json" in key for key in s3.objects())
        outcomes.add(is_published)
        assert not is_published or value_of("lac", store, public_key=KEY.public_key()) == 1
        entry = hubdesc.publish(source, store)
        assert rivals_in(s3.objects(), entry) == s3.uploads() == [], step
        assert listed(store) == ["lac==1.0"]
        assert sum(key.startswith(f"{step}/") for key in s3.objects()) == 6
        if len(changes) <= step:
            break
    assert outcomes == {False, True}


def test_the_example_of_a_whole_pipeline(s3, tmp_path):
    import fsspec

    bucket, model = s3.url.removeprefix("s3://"), ROOT / "tests/data/exports/2.6/classifier"
    rule = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:GetObject",
        "Resource": f"arn:aws:s3:::{bucket}/*",
    }
    fsspec.filesystem("s3").call_s3(
        "put_bucket_policy", Bucket=bucket, Policy=json.dumps({"Statement": [rule]})
    )
    web = f"{s3.gate.url}/{bucket}/models"
    command = [
        ROOT / "examples/release.sh",
        model,
        "花卉",
        "1.10",
        f"{s3.url}/models",
        web,
        *write_keys(tmp_path),
    ]
    done = subprocess.run(
        command, env=shell_environment(), capture_output=True, encoding="utf-8", timeout=240
    )
    assert done.returncode == 0, done.stderr
    module = hubdesc.load("花卉>1.9", store=web, public_key=KEY.public_key())
    assert done.stdout.endswith(f"{module.digest}\n") and module.desc.info["license"] == "Apache-2.0"
    assert_same(module.weights, hubdesc.load(model).weights)
