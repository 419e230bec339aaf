"""Writing a model anew takes its own files along, and nothing else that lay around it."""

import shutil
import warnings

import pytest

import hubdesc
from tests.building import files_in, sample
from tests.examples import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::hubdesc.HubDescWarning")

OWN = [
    *("config.json", "model_config.json", "generation_config.json", "inference.yml", "infer_cfg.yml"),
    *("deploy.yaml", "vocab.txt", "vocab.json", "merges.txt", "tokenizer.json", "tokenizer_config.json"),
    *("special_tokens_map.json", "added_tokens.json", "sentencepiece.bpe.model", "spiece.model"),
    *("labels.txt", "label_list.txt", "imagenet1k_label_list.txt", "coco.names", "ppocr_keys_v1.txt"),
    *("en_dict.txt", "README.md", "README.zh.md", "LICENSE", "conf/word.dic", "tokenizer/vocab.txt"),
    *("conf/config.json", "assets/labels.txt"),
]
PRIVATE = [
    *("release.key", "id_rsa", "credentials.json", "prod.env", "patients.csv", "train.py", "train.log"),
    *("notes.txt", "api_keys.txt", "db_config.json", "secrets.yaml", "train_label.txt", "passwords.dic"),
    *("labels.csv", "vocab.py", "license.key", "conf/token.json", "data/labels.txt", "secrets/config.json"),
    *("wandb/run/config.yaml", ".docker/config.json", "node_modules/left/README.md"),
    *("docker/config.json", "kube/config.yaml", "images/labels.txt", "annotations/labels.json"),
]


def export(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for file in (ROOT / "tests/data/exports/2.6/classifier").glob("model.*"):
        shutil.copy(file, folder)
    return folder


def fill(folder, names, text=None):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text or name)
    return folder


def texts(path):
    return {name: file.read_text() for name, file in hubdesc.load(path).assets.items()}


def left_by(write):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        write()
    messages = [str(each.message) for each in caught if "left behind" in str(each.message)]
    assert all("assets=" in message and "--asset" in message for message in messages)
    return [line.strip() for message in messages for line in message.splitlines()[1:]]


def convert(module, path, **options):
    module.save(path, **options)


def save_layer(module, path, **options):
    hubdesc.save(module.to_layer(), path, **options)


@pytest.mark.parametrize("write", [convert, save_layer])
@pytest.mark.parametrize("entry", ["", "model.pdmodel", "model"])
def test_only_a_models_kinds_of_file_go_along(tmp_path, write, entry):
    source = fill(fill(export(tmp_path / "project"), OWN), PRIVATE, "TOP-SECRET")
    module = hubdesc.load(source / entry)
    assert sorted(module.assets) == sorted(name for name in OWN + PRIVATE if "/" not in name)
    left = left_by(lambda: write(module, tmp_path / "public"))
    assert texts(tmp_path / "public") == {name: name for name in OWN}
    assert not any(b"TOP-SECRET" in content for content in files_in(tmp_path / "public").values())
    assert {name for name in PRIVATE if "/" not in name} | {"conf/token.json"} <= set(left)
    assert not set(OWN) & set(left)


def test_a_folder_of_weights_is_sorted_in_the_same_way(tmp_path):
    source = fill(tmp_path / "project", ["config.json", "credentials.json", "conf/word.dic"])
    hubdesc.load(export(tmp_path / "export")).export(source / "model.safetensors")
    assert left_by(lambda: hubdesc.load(source).save(tmp_path / "public")) == ["credentials.json"]
    assert sorted(texts(tmp_path / "public")) == ["conf/word.dic", "config.json"]
    assert left_by(lambda: hubdesc.load(source / "model.safetensors").save(tmp_path / "alone")) == []
    assert texts(tmp_path / "alone") == {}


def test_a_model_among_downloads_takes_nothing_from_other_projects(tmp_path):
    source = fill(export(tmp_path / "downloads"), ["thesis/README.md", "app/config.json"])
    hubdesc.load(source / "model.pdmodel").save(tmp_path / "public")
    assert texts(tmp_path / "public") == {}


def test_another_models_files_and_links_that_lead_out_stay(tmp_path):
    source = export(tmp_path / "project")
    fill(export(source / "older"), ["vocab.txt"])
    fill(tmp_path / "elsewhere", ["vocab.txt"])
    (source / "conf").mkdir()
    try:
        (source / "conf/vocab.txt").symlink_to(tmp_path / "elsewhere/vocab.txt")
        (source / "tokenizer").symlink_to(tmp_path / "elsewhere")
    except OSError:
        pytest.skip("no symbolic links")
    left = left_by(lambda: hubdesc.load(source).save(tmp_path / "public"))
    assert texts(tmp_path / "public") == {}
    assert sorted(left) == ["conf/vocab.txt", "older/", "tokenizer/"]


def lac(folder, words):
    export(folder / "seg/model")
    fill(fill(folder / "seg", ["conf/word.dic"], words), ["README.md", "conf/users.csv"])
    return folder / "seg"


@pytest.mark.parametrize("write", [convert, save_layer])
@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
def test_the_vocabulary_next_to_the_models_folder_goes_along(tmp_path, write, kind):
    source = lac(tmp_path / "source", "one")
    digest = hubdesc.load(source / "model").digest
    module = hubdesc.load(shutil.make_archive(tmp_path / "seg", kind, source.parent) if kind else source)
    assert (module.digest, dict(module.assets)) == (digest, {})
    assert left_by(lambda: write(module, tmp_path / "public")) == ["conf/users.csv"]
    assert texts(tmp_path / "public") == {"README.md": "README.md", "conf/word.dic": "one"}


@pytest.mark.parametrize("name", ["seg", "seg.zip", "seg.tar.gz"])
def test_a_download_has_the_vocabulary_that_is_at_its_url_now(tmp_path, name):
    store = pytest.importorskip("fsspec").filesystem("memory")
    folder = f"memory://{tmp_path.name}"
    for words in ("one", "two"):
        source = lac(tmp_path / words, words)
        for kind in ("zip", "gztar"):
            shutil.make_archive(source, kind, source)
        store.pipe({f"{folder}/{path}": content for path, content in files_in(source.parent).items()})
        module = hubdesc.load(f"{folder}/{name}")
        assert left_by(lambda: module.save(tmp_path / "public", overwrite=True)) == ["conf/users.csv"]  # noqa: B023
        assert texts(tmp_path / "public")["conf/word.dic"] == words
    store.rm(folder, recursive=True)
    hubdesc.load(f"{folder}/{name}", digest=module.digest).save(tmp_path / "offline")
    assert texts(tmp_path / "offline")["conf/word.dic"] == "two"


@pytest.mark.parametrize("write", [convert, save_layer])
def test_assets_adds_replaces_and_removes(tmp_path, write):
    source = fill(
        export(tmp_path / "project"), ["vocab.txt", "README.md", "means.npy", "other.txt", "id_rsa"]
    )
    module = hubdesc.load(source)
    assets = {
        "m.npy": source / "means.npy",
        "vocab.txt": source / "other.txt",
        "README.md": None,
        "id_rsa": None,
    }
    assert left_by(lambda: write(module, tmp_path / "public", assets=assets)) == []
    assert texts(tmp_path / "public") == {"m.npy": "means.npy", "vocab.txt": "other.txt"}
    with pytest.raises(hubdesc.UsageError, match=r"(?s)no asset 'vocab\.text'.*vocab\.txt"):
        write(module, tmp_path / "typo", assets={"vocab.text": None})
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("write", [convert, save_layer])
def test_declared_assets_all_stay(tmp_path, write):
    hub = fill(sample("senta_bow_mini", tmp_path), ["assets/table.csv"])
    write(hubdesc.load(hub), tmp_path / "first")
    write(hubdesc.load(tmp_path / "first"), tmp_path / "second", assets=[hub / "module_desc.pb"])
    assert sorted(hubdesc.load(tmp_path / "second").assets) == sorted(
        [*hubdesc.load(hub).assets, "module_desc.pb"]
    )


def test_a_python_modules_declared_assets_stay_and_its_neighbours_do_not(tmp_path):
    source = fill(tmp_path / "module", ["assets/table.csv", "credentials.json", "README.md"])
    export(source / "model")
    (source / "module.py").write_text("@moduleinfo(name='a')\nclass A: pass\n")
    hubdesc.load(source).save(tmp_path / "public")
    assert sorted(texts(tmp_path / "public")) == ["README.md", "table.csv"]


def test_windows_download_marks_are_no_assets(tmp_path):
    source = export(tmp_path / "export")
    digest = hubdesc.load(source).digest
    module = hubdesc.load(
        fill(source, ["model.pdmodel:Zone.Identifier", "model.pdiparams\uf03aZone.Identifier"])
    )
    assert (module.digest, dict(module.assets)) == (digest, {})
    assert left_by(lambda: module.save(tmp_path / "public")) == []


def test_a_url_is_not_taken_for_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := fill(export(tmp_path / "m"), ["notes.txt"]))
    assert left_by(lambda: hubdesc.load(folder).save(f"memory://{tmp_path.name}/m")) == ["notes.txt"]
