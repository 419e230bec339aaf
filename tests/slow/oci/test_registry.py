"""The manual's way into an OCI registry and back, with oras and Docker's registry on loopback."""

import json
import re
import subprocess

import pytest

import hubdesc
from tests.examples import ROOT
from tests.loopback import free_port, running_server
from tests.store.releases import KEY, release, shell_environment, write_keys


@pytest.fixture
def registry_port(tmp_path):
    port = free_port()
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    settings = tmp_path / "registry.yml"
    settings.write_text(
        json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}})
    )
    with running_server(["docker-registry", "serve", settings], port):
        yield port


def test_a_module_comes_back_with_its_digest_and_signature(tmp_path, registry_port):
    digest = hubdesc.load(release(tmp_path / "release", key=KEY)).digest
    write_keys(tmp_path)
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```$", (ROOT / "docs/publishing.md").read_text("utf-8"))
    script = "".join(block for block in blocks if "oras " in block)
    environment = {name: value for name, value in shell_environment().items() if "_PROXY" not in name.upper()}
    # oras speaks plain HTTP to a registry of this name.
    environment |= {
        "REGISTRY": f"localhost:{registry_port}",
        "DIGEST": digest,
        "DOCKER_CONFIG": str(tmp_path),
    }
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "encoding": "utf-8"}
    done = subprocess.run(["sh", "-euc", script], timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert hubdesc.load(tmp_path / "pulled/lac.tar", public_key=KEY.public_key()).digest == digest
