"""The commands show and check the plain values of a state dict."""

import hubdesc


def test_inspect_shows_them_and_verify_names_their_types(run, tmp_path):
    plain = {"updates": 7, "rule": hubdesc.ObjectSpec("my.Rule", {"rate": 0.5})}
    hubdesc.pack(hubdesc.ModuleDesc(plain_state=plain), {}, tmp_path / "m")
    assert "updates: 7" in run("inspect", tmp_path / "m").out
    assert run("inspect", "--json", tmp_path / "m").json["plain_state"]["updates"] == 7
    assert hubdesc.verify(tmp_path / "m").unknown_types == ["my.Rule"]
