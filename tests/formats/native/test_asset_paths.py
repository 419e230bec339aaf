import pytest

import hubdesc


def test_a_tilde_is_the_home_folder_only_at_the_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    for folder in ("~", "home"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "words").write_text(folder)
    hubdesc.pack(hubdesc.ModuleDesc(), {}, "m", assets={"here": "./~/words", "there": "~/words"})
    assert [path.read_text() for path in hubdesc.load("m").assets.values()] == ["~", "home"]


def test_a_url_is_no_asset_or_key_and_keeps_its_secrets(tmp_path):
    url = "https://user:secret@localhost/file?token=secret"
    for call in (
        lambda: hubdesc.pack(hubdesc.ModuleDesc(), {}, tmp_path / "m", assets=[url]),
        lambda: hubdesc.load(tmp_path / "m", public_key=url),
    ):
        with pytest.raises(hubdesc.UsageError, match="a file on this machine") as caught:
            call()
        assert "secret" not in str(caught.value)
