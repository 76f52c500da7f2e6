import re
import tomllib
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentgen import InputError
from latentgen.config import Config, load_config, parse_budget, parse_size


def test_a_file_overrides_only_what_it_names():
    Path("c.toml").write_bytes(b"\xef\xbb\xbf[cf]\r\nqueries = 64\r\nphase = 2\r\n")
    config = load_config("c.toml")
    assert (config.cf.queries, config.cf.phase, config.cf.amplitude, config.match) == (
        64,
        2,
        1,
        Config().match,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[cf]\nquerys = 3", "Did you mean queries"),
        ("[netwrk]", "Did you mean network"),
        ("[cf]\nqueries = 2.5", "whole number"),
        ("[cf]\nphase = nan", "number from 0"),
        ("cf = 3", "must be a table"),
        ("[cf", "line 1|end of document"),
    ],
)
def test_mistakes_are_named(text, message):
    Path("c.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config("c.toml")


def test_durations_and_sizes():
    assert [parse_budget(None, text) for text in ("90s", "10m", "1.5 H", 7)] == [90, 600, 5400, 7]
    assert [parse_size(size) for size in (64, "96X64", (8, 16))] == [(64, 64), (96, 64), (8, 16)]


@given(st.text("0123456789.xsmh -e", max_size=8))
def test_any_text_parses_or_gets_a_clear_error(text):
    for parse in (lambda: parse_budget(None, text), lambda: min(parse_size(text))):
        try:
            assert parse() > 0
        except InputError as error:
            assert text in str(error)


def test_the_manual_lists_every_default(root):
    listing = re.search(r"```toml\n(.*?)```", (root / "docs" / "configuration.md").read_text(), re.DOTALL)
    assert tomllib.loads(listing[1]) == asdict(Config())


@given(
    st.sampled_from([(name, key) for name, table in asdict(Config()).items() for key in table]),
    st.sampled_from(
        ["1", "0", "-1", "0.5", "1e99", "nan", "true", '"2"', "[1]", "{a = 1}", "1979-05-27", ""]
    ),
)
def test_any_value_is_taken_as_written_or_gets_a_clear_error(place, text):
    Path("c.toml").write_text(content := f"[{place[0]}]\n{place[1]} = {text}")
    try:
        assert asdict(load_config("c.toml"))[place[0]][place[1]] == tomllib.loads(content)[place[0]][place[1]]
    except InputError as error:
        assert place[1] in str(error) or not text
