import json

import pytest
from data.image_sets import build_layout, expand_paths, get_assignments

from results.errors import InputError
from tuner.data.labels import readers

LABELS = ["cat", "dog"] * 3
NAMES = [f"images/00{n}.jpg" for n in range(6)]
EXPECTED = {name: ("train", label) for name, label in zip(NAMES, LABELS, strict=True)}


def format_table(header, row, end="\n"):
    rows = [
        row.format(n=n, reverse=5 - n, label=label, cat=1 - n % 2, dog=n % 2, half=n // 3)
        for n, label in enumerate(LABELS)
    ]
    return end.join([header, *rows] if header else rows) + end


DEFAULT_TABLE = format_table("file,label", "00{n}.jpg,{label}")
TABLE_VARIANTS = {
    "plain": DEFAULT_TABLE,
    "no header": format_table("", "00{n}.jpg,{label}"),
    "semicolons and decimal commas": format_table(
        "file;weight;label", "00{n}.jpg;4,{n};{label}", "\r\n"
    ),
    "tabs in UTF-16": format_table("file\tlabel", "00{n}.jpg\t{label}", "\r\n").encode("utf-16"),
    "a byte-order mark": format_table("", "00{n}.jpg,{label}").encode("utf-8-sig"),
    "old Mac line ends": format_table("file,label", "00{n}.jpg,{label}", "\r"),
    "spaces and quotes": format_table(" File , Label ", ' 00{n}.JPG , "{label}" '),
    "empty rows and columns": format_table(",,\n,file,label,", ",00{n}.jpg,{label},\n,,,\n"),
    "a title": format_table("sep=;\nOur pets, 2024;\n\nfile;label", "00{n}.jpg;{label}"),
    "backslashes": format_table("path,label", ".\\images\\00{n}.jpg,{label}"),
    "paths from another machine": format_table(
        "path,label", "C:\\Users\\me\\pics\\00{n}.jpg,{label}"
    ),
    "paths from a notebook": format_table("path,label", "../input/pets/images/00{n}.jpg,{label}"),
    "ids that lost their zeros": format_table("id,label", "{n},{label}"),
    "ids as decimals": format_table("id,label", "{n}.0,{label}"),
    "another extension": format_table("file,label", "00{n}.png,{label}"),
    "row numbers that also match the images": format_table(",id,label", "{reverse},{n},{label}"),
    "other names in another order": format_table("Tierart,Datei", "{label},00{n}.jpg"),
    "a number and a name": format_table("file,class_id,class_name", "00{n}.jpg,{dog},{label}"),
    "a label among metadata": format_table("file,owner,label", "00{n}.jpg,owner {half},{label}"),
    "a pet's name and number": format_table(
        "pet_id,file,pet name,animal", "9{n},00{n}.jpg,Rex {n},{label}"
    ),
    "a labelling tool's export": format_table(
        "image,choice,created_at", "00{n}.jpg,{label},May {half}"
    ),
    "flags that are no splits": format_table(
        "file,label,valid,test_result", "00{n}.jpg,{label},1,{half}"
    ),
    "a split column with a label header": format_table(
        "file,category,label", "00{n}.jpg,train,{label}"
    ),
    "a column for each class": format_table("filename, cat, dog", "00{n}.jpg, {cat}, {dog}"),
    "a row for each box": format_table(
        "filename,width,class,xmin", "00{n}.jpg,9,{label},1\n00{n}.jpg,9,{label},2"
    ),
    "numbered headers": format_table("Column1,Column2", "00{n}.jpg,{label}"),
    "two files concatenated": DEFAULT_TABLE + DEFAULT_TABLE,
    "mixed case": DEFAULT_TABLE.replace("4.jpg,cat", "4.jpg,Cat").replace("file", "File")
    + "004.jpg,cat\n",
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variants_give_same_labels(variant, tmp_path):
    layout = build_layout(tmp_path, NAMES, {"labels.csv": TABLE_VARIANTS[variant]})
    assert get_assignments(layout) == EXPECTED
    assert layout.bad_rows == []


def test_text_label_file_is_read_and_prose_is_ignored(tmp_path):
    tables = {
        "list.txt": format_table("", "images/00{n}.jpg {label}"),
        "about.txt": "000.jpg is best\nThe rest are fine\nEnjoy them all\n",
        "images/001.txt": "0 0.5 0.5 1 1\n0 0.2 0.2 1 1\n",
    }
    assert get_assignments(build_layout(tmp_path, NAMES, tables)) == EXPECTED


def test_missing_images_missing_labels_and_conflicts_are_reported(tmp_path):
    text = (
        DEFAULT_TABLE.replace("000.jpg", "099.jpg").replace("1.jpg,dog", "1.jpg,N/A")
        + "002.jpg,dog\n"
    )
    layout = build_layout(tmp_path, NAMES, {"labels.csv": text})
    assert [file.relative_path for file in layout.unlabelled] == NAMES[:3]
    assert [(row["line"], row["reason"]) for row in layout.bad_rows] == [
        (2, "there is no photo 099.jpg in the data set"),
        (3, "images/001.jpg is not given one class"),
        (8, "images/002.jpg is dog here and cat on line 4, so it is left out"),
    ]


def test_row_cannot_reference_file_outside_dataset(tmp_path):
    (tmp_path / "secret.jpg").write_bytes(b"x")
    text = f"{DEFAULT_TABLE}../secret.jpg,cat\n{tmp_path}/secret.jpg,cat\n../other/000.jpg,dog\n"
    layout = build_layout(tmp_path / "data", NAMES, {"labels.csv": text})
    assert get_assignments(layout) == EXPECTED
    assert [row["line"] for row in layout.bad_rows] == [8, 9, 10]


def test_unclosed_quotation_mark_is_reported(tmp_path):
    layout = build_layout(
        tmp_path, NAMES, {"labels.csv": DEFAULT_TABLE.replace("4.jpg,", '4.jpg,"')}
    )
    assert set(get_assignments(layout)) == set(NAMES[:4])
    assert "quotation mark" in layout.bad_rows[0]["reason"]


@pytest.mark.parametrize(
    ("header", "values", "held_out"),
    [("Usage", ("Training", "PublicTest"), "test"), ("is_valid", ("False", "True"), "validation")],
)
def test_split_column_assigns_splits(header, values, held_out, tmp_path):
    text = format_table(f"file,{header},animal", "00{n}.jpg,<{half}>,{label}")
    text = text.replace("<0>", values[0]).replace("<1>", values[1])
    assignments = get_assignments(build_layout(tmp_path, NAMES, {"all.csv": text}))
    assert [assignments[name][0] for name in NAMES] == ["train"] * 3 + [held_out] * 3


def test_per_split_tables_resolve_shared_ids(tmp_path):
    tables = {
        "train.csv": format_table("id,label", "{n},{label}"),
        "test.csv": "id,label\n0,dog\n1,cat\n",
        "classes.csv": "id,label\n0,fox\n1,owl\n",
    }
    assignments = get_assignments(
        build_layout(
            tmp_path, expand_paths("train/{n}.jpg", 6) + expand_paths("test/{n}.jpg", 2), tables
        )
    )
    assert (assignments["train/0.jpg"], assignments["test/0.jpg"]) == (
        ("train", "cat"),
        ("test", "dog"),
    )
    assert len(assignments) == 8


def test_table_in_split_directory_applies_only_to_that_split(tmp_path):
    tables = {"train/labels.csv": format_table("id,label", "{n},{label}")}
    layout = build_layout(tmp_path, [*expand_paths("train/{n}.jpg", 5), "test/5.jpg"], tables)
    assert [file.relative_path for file in layout.unlabelled] == ["test/5.jpg"]


def test_competition_test_images_stay_unlabelled(tmp_path):
    tables = {
        "labels.csv": format_table("id,label", "{n},{label}"),
        "sample_submission.csv": format_table("id,label", "{n},{half}"),
        "test.csv": format_table("id,label", "{n},0"),
    }
    layout = build_layout(
        tmp_path, expand_paths("train/{n}.jpg", 5) + expand_paths("test/{n}.jpg", 6), tables
    )
    assert set(get_assignments(layout)) == set(expand_paths("train/{n}.jpg", 5))
    assert [row["line"] for row in layout.bad_rows] == [7]


def test_table_file_names_assign_splits(tmp_path):
    lines = DEFAULT_TABLE.splitlines(keepends=True)
    tables = {"meta/train.csv": "".join(lines[:5]), "meta/val.csv": "".join(lines[5:])}
    assignments = get_assignments(build_layout(tmp_path, NAMES, tables))
    assert [assignments[name][0] for name in NAMES] == ["train"] * 4 + ["validation"] * 2


def test_image_lists_assign_splits_to_class_directories(tmp_path):
    tables = {"meta/train.txt": "cat/0\ncat/1\ndog/0\ndog/1\n", "meta/test.txt": "cat/2\ndog/2\n"}
    assignments = get_assignments(
        build_layout(tmp_path, expand_paths("images/{c}/{n}.jpg", 3), tables)
    )
    assert (assignments["images/dog/1.jpg"], assignments["images/dog/2.jpg"]) == (
        ("train", "dog"),
        ("test", "dog"),
    )


def test_directories_label_train_and_table_labels_validation(tmp_path):
    names = expand_paths("train/{c}/images/{n}.jpg") + expand_paths("val/images/val_{n}.jpg", 6)
    tables = {"val/val_annotations.txt": format_table("", "val_{n}.jpg\t{label}\t{n}\t{half}")}
    assignments = get_assignments(build_layout(tmp_path, names, tables))
    assert len(assignments) == 14
    assert assignments["val/images/val_1.jpg"] == ("validation", "dog")


def test_table_overrides_directories_unless_labels_from_is_set(tmp_path):
    names = expand_paths("{c}/{c}{n}.jpg")
    tables = {"labels.csv": "file,label\ncat0.jpg,dog\ncat1.jpg,cat\ndog0.jpg,dog\n"}
    layout = build_layout(tmp_path, names, tables)
    assert get_assignments(layout)["cat/cat0.jpg"] == ("train", "dog")
    assert "disagree on 1 image" in layout.notes[0]
    assert "row in the label file: 5 images" in layout.notes[1]
    by_directory = build_layout(tmp_path, names, tables, labels_from="folders")
    assert get_assignments(by_directory)["cat/cat0.jpg"] == ("train", "cat")


def test_class_directories_name_matching_numeric_labels(tmp_path):
    names = expand_paths("{c}/{n}.jpg")
    text = "file,label\n" + "".join(f"{name},{int('dog' in name)}\n" for name in names)
    assignments = get_assignments(build_layout(tmp_path, names, {"labels.csv": text}))
    assert assignments == {name: ("train", name[:3]) for name in names}


def test_metadata_table_does_not_override_directories(tmp_path):
    names = expand_paths("{c}/{n}.jpg")
    text = "file,shelter,age\n" + "".join(
        f"{name},{'AB'[n % 2]},{n}\n" for n, name in enumerate(names)
    )
    layout = build_layout(tmp_path, names, {"details.csv": text})
    assert {label for _, label in get_assignments(layout).values()} == {"cat", "dog"}
    assert "--label-column" in layout.notes[0]


def test_note_reports_table_classes_that_differ_from_directories(tmp_path):
    names = expand_paths("{c}/{n}.jpg")
    text = "Bild;Farbe\n" + "".join(
        f"{name};{['rot', 'grau'][n % 2]}\n" for n, name in enumerate(names)
    )
    layout = build_layout(tmp_path, names, {"labels.csv": text})
    assert {label for _, label in get_assignments(layout).values()} == {"rot", "grau"}
    assert "(cat and dog), add --labels-from folders" in layout.notes[0]


def test_prediction_csv_is_ignored(tmp_path):
    predictions = format_table("path,label,confidence,p_cat,p_dog", "images/00{n}.jpg,{half},1,1,0")
    assert (
        get_assignments(
            build_layout(tmp_path, NAMES, {"labels.csv": DEFAULT_TABLE, "out.csv": predictions})
        )
        == EXPECTED
    )


def test_ambiguous_label_column_raises_until_option_is_set(tmp_path):
    tables = {"labels.csv": format_table("file,species,breed", "00{n}.jpg,{label},breed {half}")}
    with pytest.raises(InputError, match=r"species \(cat and dog\) and breed .*--label-column"):
        build_layout(tmp_path, NAMES, tables)
    for column in ("Species", "2"):
        assert (
            get_assignments(build_layout(tmp_path, NAMES, tables, label_column=column)) == EXPECTED
        )
    with pytest.raises(InputError, match="The columns are file, species and breed"):
        build_layout(tmp_path, NAMES, tables, label_column="colour")


def test_id_matching_two_images_is_reported(tmp_path):
    layout = build_layout(
        tmp_path, [*NAMES, "images/000.png"], {"a.csv": format_table("id,y", "00{n},{label}")}
    )
    assert "000 fits 2 photos" in layout.bad_rows[0]["reason"]
    named_in_full = build_layout(tmp_path, [], {"a.csv": DEFAULT_TABLE})
    assert get_assignments(named_in_full) == EXPECTED


def test_oversized_label_file_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "MAX_LABEL_FILE_BYTES", 10)
    with pytest.raises(InputError, match="exceeds the limit"):
        build_layout(tmp_path, NAMES, {"labels.csv": DEFAULT_TABLE})


def test_class_names_merge_numeric_table_and_named_directories(tmp_path):
    tables = {"train/labels.csv": format_table("id,label", "{n},{dog}")}
    names = expand_paths("train/{n}.jpg", 6) + expand_paths("test/{c}/{n}.jpg")
    layout = build_layout(tmp_path, names, tables, class_names=["cat", "dog"])
    assignments = get_assignments(layout, ["cat", "dog"])
    assert (assignments["train/1.jpg"], assignments["test/dog/0.jpg"]) == (
        ("train", "dog"),
        ("test", "dog"),
    )


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "utf-8") for name in ("猫", "顿蚌勒臂", "Leë Sâdü", "кошка", "🐱", "बिल्ली")),
        *((name, "cp1252") for name in ("chèvre", "bœuf", "Größe ÄÖÜ", "écureuil")),
        ("猫", "utf-8-sig"),
        ("猫", "utf-16"),
    ],
)
def test_non_ascii_class_names_are_preserved(name, encoding, tmp_path):
    for header in ("label,file", ""):
        text = format_table(header, "{label},00{n}.jpg").replace("cat", name)
        assignments = get_assignments(
            build_layout(tmp_path, NAMES, {"labels.csv": text.encode(encoding)})
        )
        assert {label for _, label in assignments.values()} == {name, "dog"}


TWO_SPLITS = expand_paths("train/{n}.jpg", 6) + expand_paths("test/{n}.jpg", 6)


@pytest.mark.parametrize("column", ["indoor", "is_indoor", "breed"])
def test_metadata_column_of_test_table_is_not_a_label(column, tmp_path):
    tables = {
        "train.csv": format_table(f"id,{column},label", "{n},{half},{dog}"),
        "test.csv": format_table(f"id,{column}", "{n},{half}"),
    }
    assert set(get_assignments(build_layout(tmp_path, TWO_SPLITS, tables))) == set(TWO_SPLITS[:6])


def test_label_exclusive_to_test_images_is_a_placeholder(tmp_path):
    text = format_table("id,label,split", "{n},{dog},train") + format_table("", "{n},-1,test")
    assert set(get_assignments(build_layout(tmp_path, TWO_SPLITS, {"all.csv": text}))) == set(
        TWO_SPLITS[:6]
    )


@pytest.mark.parametrize(
    ("header", "row", "test_table"),
    [
        ("id,label", "{n},{label}", "id,label\n0,dog\n1,cat\n"),
        ("id,cat,dog", "{n},{cat},{dog}", "id,cat,dog\n0,0,1\n1,0,1\n"),
    ],
)
def test_small_test_table_is_read(header, row, test_table, tmp_path):
    tables = {"train/labels.csv": format_table(header, row), "test/labels.csv": test_table}
    assert get_assignments(build_layout(tmp_path, TWO_SPLITS, tables))["test/0.jpg"] == (
        "test",
        "dog",
    )


def test_one_table_per_class_is_read(tmp_path):
    header, *rows = DEFAULT_TABLE.splitlines(keepends=True)
    tables = {"a.csv": header + "".join(rows[::2]), "b.csv": header + "".join(rows[1::2])}
    assert get_assignments(build_layout(tmp_path, NAMES, tables)) == EXPECTED


def test_training_log_does_not_assign_splits(tmp_path):
    names = expand_paths("cat/{n}.jpg") + expand_paths("dog/1{n}.jpg")
    layout = build_layout(tmp_path, names, {"test_results.csv": "epoch,loss\n0,0.5\n1,0.4\n"})
    assert {split for split, _ in get_assignments(layout).values()} == {"train"}


def test_split_column_may_be_boolean_or_have_unknown_values(tmp_path):
    flags = {"all.csv": format_table("file,label,test", "00{n}.jpg,{label},{half}")}
    text = format_table("file,label,split", "00{n}.jpg,{label},<{half}>").replace("<0>", "train", 2)
    words = {"all.csv": text.replace("<0>", "spare").replace("<1>", "test")}
    for tables in (flags, words):
        assignments = get_assignments(build_layout(tmp_path, NAMES, tables))
        assert [assignments[name][0] for name in NAMES] == ["train"] * 3 + ["test"] * 3


def test_numeric_split_column_is_ignored_with_note(tmp_path):
    tables = {"all.csv": format_table("file,Tier,split", "00{n}.jpg,{label},{half}")}
    layout = build_layout(tmp_path, NAMES, tables)
    assert get_assignments(layout) == EXPECTED
    assert "column split of all.csv was not used: it contains 0 and 1" in layout.notes[0]


@pytest.mark.parametrize("pattern", ["test/{c}/{n}.jpg", "test/{c}.{n}.jpg"])
def test_table_labels_train_and_paths_label_test(pattern, tmp_path):
    tables = {"train/labels.csv": format_table("id,label", "{n},{label}")}
    assignments = get_assignments(
        build_layout(tmp_path, TWO_SPLITS[:6] + expand_paths(pattern), tables)
    )
    assert (len(assignments), assignments[pattern.format(c="dog", n=0)]) == (14, ("test", "dog"))


def test_table_with_label_header_takes_precedence(tmp_path):
    tables = {
        "info.csv": format_table("file,shelter", "00{n}.jpg,no. {half}"),
        "train.csv": DEFAULT_TABLE,
    }
    assert get_assignments(build_layout(tmp_path, NAMES, tables)) == EXPECTED
    tables["info.csv"] = format_table("file,species", "00{n}.jpg,no. {half}")
    layout = build_layout(tmp_path, NAMES, tables)
    assert get_assignments(layout) == EXPECTED
    assert "other classes (no. 0 and no. 1)" in layout.notes[0]
    selected = get_assignments(build_layout(tmp_path, NAMES, tables, label_column="species"))
    assert selected[NAMES[5]] == ("train", "no. 1")


def test_directory_column_disambiguates_equal_file_names(tmp_path):
    text = format_table("folder,file,label", "a,{n}.jpg,{label}") + format_table(
        "", "b,{reverse}.jpg,{label}"
    )
    assignments = get_assignments(
        build_layout(tmp_path, expand_paths("{c}/{n}.jpg", 6, c="ab"), {"all.csv": text})
    )
    assert (len(assignments), assignments["a/0.jpg"][1], assignments["b/0.jpg"][1]) == (
        12,
        "cat",
        "dog",
    )


def test_majority_class_may_have_a_split_name(tmp_path):
    text = "id,label\n0,invalid\n" + "".join(f"{n},valid\n" for n in range(1, 21))
    assignments = get_assignments(
        build_layout(tmp_path, expand_paths("{n}.jpg", 21), {"labels.csv": text})
    )
    assert (assignments["0.jpg"], assignments["1.jpg"]) == (
        ("train", "invalid"),
        ("train", "valid"),
    )


def test_new_label_format_needs_only_a_reader(tmp_path, monkeypatch):
    def parse_rows(file):
        records = [json.loads(line) for line in file.read().splitlines()]
        yield readers.Row(1, list(records[0]))
        for line_number, record in enumerate(records, 1):
            yield readers.Row(line_number, list(record.values()))

    reader = readers.LabelReader((".ndjson",), parse_rows)
    monkeypatch.setattr(readers, "LABEL_READERS", [*readers.LABEL_READERS, reader])
    text = format_table("", '{{"file_name": "00{n}.jpg", "label": "{label}"}}')
    layout = build_layout(tmp_path, NAMES, {"a.ndjson": text + '{"file_name": "9.jpg"}'})
    assert get_assignments(layout) == EXPECTED
    assert [(row["path"], row["line"]) for row in layout.bad_rows] == [("a.ndjson", 7)]
