import re

from click.testing import CliRunner

from benchmarks.loader import main


def test_it_reports_a_rate_for_each_number_of_workers():
    words = ["--frames=3", "--steps=20", "--workers=1", "--workers=2"]
    said = CliRunner().invoke(main, words, catch_exceptions=False).output
    rates = dict(re.findall(r"With (\d) workers?, each cuts (\d+) clips", said))
    assert list(rates) == ["1", "2"] and all(int(rate) > 0 for rate in rates.values())
