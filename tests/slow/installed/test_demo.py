import subprocess
import sys

from tests.examples import ROOT


def test_hubdesc_ends_where_the_uninterrupted_run_does_and_a_state_dict_does_not(tmp_path):
    command = [sys.executable, ROOT / "examples/transfer_learning.py"]
    printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout
    ours, plain = (float(line.split()[-1]) for line in printed.splitlines()[-2:])
    assert ours == 0
    assert plain > 0.5
