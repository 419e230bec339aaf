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
