import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from latentgen import InputError
from latentgen.labels import class_names, natural_order, table
from latentgen.labels.columns import Asked
from latentgen.labels.folders import from_folders
from latentgen.labels.rows import parse_table

NAMES = ["a/001.jpg", "a/002.jpg", "b/é [3].png", "b/004.jpg"]
ROWS = [("001.jpg", "cat"), ("002.jpg", "café, noir"), ("é [3].png", "cat")]
WANTED = ["cat", "café, noir", "cat", None]
CLEAN = 'file,label\n001.jpg,cat\n002.jpg,"café, noir"\né [3].png,cat\n'


def parsed(data):
    return parse_table("labels.csv", data if isinstance(data, bytes) else data.encode())


def labels(data, column=None, names=NAMES, files=None, root="set"):
    return table.by_name(parsed(data), Asked(column, files), Path(root), names)


def test_json_lines_with_one_record_is_a_table_of_one_row():
    assert labels('{"file_name": "001.jpg", "label": "cat"}\n') == ["cat", None, None, None]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n").replace("label,", "label"),
        CLEAN.replace("\n", ",train\n").replace("label,train", "label"),
        CLEAN.replace("label", "label,text").replace(",cat\n0", ',cat,"a photo\nsharp, bright, warm"\n0'),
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
        json.dumps(dict(ROWS), ensure_ascii=False).replace("é [", "é\xa0["),
        json.dumps({"labels": ROWS}),
        'file,label,note\n001.jpg,cat,ê €\n002.jpg,"café, noir","two\nlines"\né [3].png,cat,\n'.encode(
            "cp1252"
        ),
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
        ("train_images/1 test_images/1", None),
        ("images/1 holdout/1", None),
        ("Training-Data/cat/1 Training-Data/dog/1 HoldOut/cat/1", ["cat", "dog", "cat"]),
        ("trainA/1 testA/1 val2017/1", None),
        ("shard_0/1 shard_1/1", None),
        ("0.tar/cat/1 1.tar/dog/1", ["cat", "dog"]),
        ("00000/img00000999.png 00001/img00001000.png", None),
        ("00000/00999.png 01000/01000.png", None),
        ("00000/00000_00001.ppm 00001/00000_00001.ppm", ["00000", "00001"]),
        ("valid/1 invalid/1", ["valid", "invalid"]),
        ("photos/1 paintings/1", ["photos", "paintings"]),
        ("test_positive/1 test_negative/1", ["test_positive", "test_negative"]),
        ("10234/1023400.png 10567/1056700.png", ["10234", "10567"]),
        ("HAM_images_part_1/1 HAM_images_part_2/1", None),
        ("train/a/1 train/b/1 sample/1 test/images/1", ["a", "b", None, None]),
        ("set/train/a/1 set/train/b/1 train/a/1 train/b/1", ["a", "b", "a", "b"]),
        ("0/1 1/1", ["0", "1"]),
        ("freight_train/1 bullet_train/1 bus/1", ["freight_train", "bullet_train", "bus"]),
        ("test_tube/1 beaker/1 flask/1", ["test_tube", "beaker", "flask"]),
    ],
)
def test_classes_from_folders(names, classes):
    assert from_folders(names.split()) == classes


def test_spellings_of_one_class_are_joined():
    given = ["Cat", "cat ", "cat", "cat", 3.0, "3", "a", "A", "", float("nan")]
    assert class_names(given) == ["cat"] * 4 + ["3", "3", "a", "A", None, None]


NUMBERED = [f"{number}.png" for number in range(1, 21)]
SHUFFLED = [7 * row % 20 + 1 for row in range(20)]
PARITY = ["odd", "even"] * 10


def shuffled(header, start=1):
    return f"{header}\n" + "".join(f"{row},{n},{PARITY[n - 1]}\n" for row, n in enumerate(SHUFFLED, start))


@pytest.mark.parametrize(
    ("header", "start"), [("No,image_id,label", 1), (",id,label", 0), ("Unnamed: 0,key,kind", 0)]
)
def test_a_row_counter_is_not_the_file_column(header, start):
    assert labels(shuffled(header, start), None if "label" in header else "kind", NUMBERED) == PARITY


def test_two_columns_that_could_name_the_files_need_the_option():
    with pytest.raises(InputError, match="--file-column one of: id, sample"):
        labels(shuffled("id,sample,label"), None, NUMBERED)
    assert labels(shuffled("id,sample,label"), None, NUMBERED, "sample") == PARITY
    for text in (
        "No,file,label\n" + "".join(f"{n},other{n}.jpg,x\n" for n in range(1, 21)),
        ",label\n" + "".join(f"{n},{PARITY[n]}\n" for n in range(20)),
    ):
        with pytest.raises(InputError, match="--file-column"):
            labels(text, None, NUMBERED)


def test_numbers_that_recur_do_not_rival_the_file_column():
    text = "id,ward,label\n" + "".join(f"{n},{n % 3},{PARITY[n - 1]}\n" for n in SHUFFLED)
    assert labels(text, None, NUMBERED) == PARITY


def test_an_image_never_takes_the_label_of_its_namesake_in_another_folder():
    text, names = (
        "file,label\n{0}/1.png,cat\n{0}/2.png,cat\n{0}/3.png,cat\n{1}/1.png,\n{1}/2.png,dog\n",
        NUMBERED[:3],
    )
    for folders in (("train", "test"), ("spring", "autumn")):
        assert labels(text.format(*folders), None, names, root=folders[1]) == [None, "dog", None]
    with pytest.raises(InputError, match="both cat and blank"):
        labels(text.format("train", "test"), None, names)
    with pytest.raises(InputError, match="names any of the images"):
        labels("train/1.png,cat\n", None, names, root="test")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("file,breed,x,y\n001.jpg,pug,3,4\n002.jpg,collie,5,6\n", "one of: breed, x, y"),
        ("file,class,category\n001.jpg,pug,dog\n002.jpg,tabby,cat\n", "one of: class, category"),
        ("file,label,score\n001.jpg,,1\n002.jpg,,2\n", "column label .* is empty"),
        ("file,breed,score\n001.jpg,,1\n002.jpg,,2\n", "one of: breed, score"),
        ('file,label\n001.jpg,"cat\n002.jpg,dog\n004.jpg,cat"\n', "stray quotation"),
        (
            'file,label,note\n001.jpg,cat,"a\n002.jpg,dog,b\n004.jpg,cat,"c\n005.jpg,cat,d\n',
            "stray quotation",
        ),
        ("file,a,b\n001.jpg,1,1\n002.jpg,0,1\n", "one of: a, b"),
        ('{"file": "001.jpg", "label": [1, 2]}\n{"file": "002.jpg", "label": [1]}', "not one label"),
        ("file,label\n001.jpg,кот\n002.jpg,пёс\n".encode("cp1251"), "UTF-8"),
        ("file,label\n001.jpg,б\n002.jpg,з\n".encode("cp1251"), "UTF-8"),
        ("file,label\n001.jpg,猫\n002.jpg,犬\n".encode("shift_jis"), "UTF-8"),
        ("file,label\n001.jpg,kočka\n002.jpg,pes\n".encode("cp1250"), "UTF-8"),
    ],
)
def test_a_table_with_two_readings_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        labels(data)


def test_another_splits_table_of_numbers_needs_confirming():
    numbers = parse_table("train.csv", b"file,label\n1.png,a\n")
    with pytest.raises(InputError, match="different splits"):
        table.by_name(numbers, Asked(), Path("test"), ["1.png"])
    assert table.by_name(numbers, Asked(file="file"), Path("test"), ["1.png"]) == ["a"]


def test_one_hot_columns_are_classes():
    text = "filename, ash, silver birch, Unlabeled\n001.jpg, 0, 1, 0\n002.jpg, 1, 0, 0\n004.jpg, 0, 0, 1\n"
    assert labels(text) == ["silver birch", "ash", None, None]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("label\na\n\nb\na\nb\nb\n", ["a", None, "b", "a", "b", "b"]),
        ('kind\na\n""\nb\na\nb\nb\n\n', ["a", None, "b", "a", "b", "b"]),
        ("a\n\nb\na\nb\nb\n", ["a", None, "b", "a", "b", "b"]),
        ("red car\n\nred van\n\n" * 3, ["red car", "red van"] * 3),
        ("digit\n0\n1\n2\n3\n4\nNA\n", [*"01234", None]),
        (",0\n" + "".join(f"{row},{row % 2}\n" for row in range(6)), [*"010101"]),
        ("0\n" + "+\n-\n" * 3, [*"+-+-+-"]),
        ("a\nb\n" * 3 + "a\n", "7 rows for 6"),
        ("kind\na\nb\na\nb\na\n", "5 rows under its header"),
        ("id,label\n2,a\n0,a\n1,a\n3,b\n5,b\n4,b\n", "another order"),
    ],
)
def test_rows_in_order_never_shift(text, wanted):
    if isinstance(wanted, list):
        assert table.by_position(parsed(text), Asked(), 6) == wanted
    else:
        with pytest.raises(InputError, match=wanted):
            table.by_position(parsed(text), Asked(), 6)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (["cat", "NA", "<NA>", "#N/A", "none", "Na"], ["cat", None, None, None, "none", "Na"]),
        (["EU", "NA", "AS"], ["EU", "NA", "AS"]),
        ([0, 1, 2, -1], ["0", "1", "2", None]),
        ([-1, 0, 1], ["-1", "0", "1"]),
    ],
)
def test_marks_for_a_missing_label_are_not_classes(given, wanted):
    assert class_names(given) == wanted


def test_classes_sort_as_people_count():
    names = ["-1", "0", "2", "010", "a2", "a10", "b"]
    assert sorted(set(names), key=natural_order) == names


def test_measurements_are_not_classes():
    with pytest.raises(InputError, match="measurements"):
        class_names([number / 7 for number in range(50)])
