import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from latentgen import InputError
from latentgen.labels import class_names, from_folders, table

NAMES = ["a/001.jpg", "a/002.jpg", "b/é [3].png", "b/004.jpg"]
ROWS = [("001.jpg", "cat"), ("002.jpg", "café, noir"), ("é [3].png", "cat")]
WANTED = ["cat", "café, noir", "cat", None]
CLEAN = 'file,label\n001.jpg,cat\n002.jpg,"café, noir"\né [3].png,cat\n'


def labels(data, column=None, names=NAMES):
    Path("labels.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return table.by_name(Path("labels.csv"), column, Path("set"), names)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.partition("\n")[2],
        CLEAN.replace("00", "").replace(".jpg", ""),
        CLEAN.replace("é [", "e\u0301 [").replace("001.jpg,cat", "001.JPG, cat "),
        CLEAN.replace("\n0", "\nC:\\photos\\set\\a\\0"),
        "My pets,\nExported,2024-01-01\n,\n" + CLEAN + ",\n\n",
        "sep=;\r\nLabel;File\r\n" + "".join(f"{label};{file}\r\n" for file, label in ROWS),
        ("file\tkind\n" + "".join(f"{file}\t{label}\n" for file, label in ROWS)).encode("utf-16"),
        ",file,kind\n" + "".join(f'{i + 1},{file},"{label}"\n' for i, (file, label) in enumerate(ROWS)),
        "\n".join(json.dumps({"file_name": file, "text": "x", "label": label}) for file, label in ROWS),
        json.dumps(dict(ROWS)),
        f"```json\n{json.dumps(dict(ROWS), ensure_ascii=False)}\n```\n".replace("é [", "é\xa0["),
        CLEAN.replace("001.jpg,cat", "001.jpg,\x1b[32mcat\x1b[0m"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(data):
    assert labels(data) == WANTED


def test_celeba_files():
    names = ["000002.png", "000003.png"]
    attributes = "3\nBangs Smiling \n000001.jpg -1  1\n000002.jpg  1 -1\n000003.jpg -1  1\n"
    assert labels(attributes, "smiling", names) == ["not-Smiling", "Smiling"]
    with pytest.raises(InputError, match="one of: Bangs, Smiling"):
        labels(attributes, None, names)
    assert labels("000001.jpg 2880\n000002.jpg 2937\n000003.jpg 8692\n", None, names) == ["2937", "8692"]


def test_folders_tell_equal_file_names_apart():
    names = ["train/1.jpg", "test/1.jpg"]
    assert labels("train/1.jpg,x\nother/1.jpg,y\n", None, names) == ["x", None]
    assert labels("set/1.jpg,x\nother/1.jpg,y\n", None, ["1.jpg"]) == ["x"]
    with pytest.raises(InputError, match="could be"):
        labels("1.jpg,x\n", None, names)


@pytest.mark.parametrize(
    ("data", "column", "message"),
    [
        (CLEAN, "lable", "Did you mean label"),
        (CLEAN + "001.jpg,dog\n", None, "both cat and dog"),
        (CLEAN.replace('"', ""), None, "002.jpg has more cells"),
        (CLEAN.replace('noir"', "noir") + "004.jpg,dog\n", None, "quotation mark"),
        ("file,label\nx.jpg,cat\n", None, "names any of the images"),
        ('{"file": "001.jpg", "label": 1}\n{"file"', None, "line 2"),
        ("\n", None, "empty"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(data, column, message):
    with pytest.raises(InputError, match=message):
        labels(data, column)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(st.sampled_from([*'\n\n,,;" {}:[', "001.jpg", "2", "label", "cat", "\0"]), max_size=16))
def test_any_table_gives_labels_or_a_clear_error(pieces):
    try:
        assert len(labels("".join(pieces))) == len(NAMES)
    except InputError as error:
        assert "label" in str(error)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("top/cat/1 top/dog/old/1 top/logo", ["cat", "dog", None]),
        ("train/cat/1 train/dog/1 test/cat/1 test/1", ["cat", "dog", "cat", None]),
        ("bus/1 train/1", ["bus", "train"]),
        ("train/1 test/1", None),
        ("1 2", None),
    ],
)
def test_classes_from_folders(names, classes):
    assert from_folders(names.split()) == classes


def test_spellings_of_one_class_are_joined():
    given = ["Cat", "cat ", "cat", "cat", 3.0, "3", "a", "A", "", float("nan")]
    assert class_names(given) == ["cat"] * 4 + ["3", "3", "a", "A", None, None]
