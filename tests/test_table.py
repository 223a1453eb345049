import pytest

from suite.data.sources import open_source
from suite.values.errors import InputError

import generate

CLEAN = "path,label\nimages/001.jpg,cat\nimages/002.jpg,dog\nimages/Été.png,cat\n"


@pytest.fixture
def read(tmp_path):
    for name in ("001.jpg", "002.jpg", "Été.png"):
        generate.write(tmp_path / "images" / name, b"content")

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return open_source(tmp_path / "labels.csv").splits["train"]

    return read


def labelled(listing):
    return {path: listing.classes[label] for path, label in zip(listing.paths, listing.labels, strict=True)}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace(",", ";"), "cp1252"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("path,label", " File Name , LABEL "), "utf-8"),
        ("Pets, as of May,\n,\n" + CLEAN.replace("\n", "\n,\n\n"), "utf-8"),
        (CLEAN.replace("/", "\\"), "utf-8"),
        (CLEAN.replace("images/", "IMAGES/").replace(".jpg", ".JPG"), "utf-8"),
        (CLEAN.removeprefix("path,label\n"), "utf-8"),
        ('id,notes,class\n1,"small, grey",cat\n002,,dog\nÉté,,cat\n', "utf-8"),
        ("breed,picture\ncat,001\ndog,002\ncat,Été\n", "utf-8"),
    ],
)
def test_gives_the_same_as_a_clean_table(read, text, encoding):
    assert labelled(read(text, encoding)) == {"images/001.jpg": "cat", "images/002.jpg": "dog", "images/Été.png": "cat"}


def test_numbers_sort_as_numbers(read):
    assert read("path,label\n001,10\n002,9.0\nÉté,9\n").classes == ["9", "10"]


def test_rows_without_an_image_or_label_are_named(read):
    listing = read(CLEAN.replace("dog", "") + "images/404.jpg,dog\n")
    assert [file["reason"] for file in listing.skipped] == ["line 3: no label", "line 5: no such image"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label,class\n001,a,b\n", "both 'label' and 'class'"),
        (CLEAN + "001,dog\n", "'cat' on line 2 and 'dog' on line 5"),
        (CLEAN.replace("png,cat", "png,Cat"), "'cat' on line 2 and 'Cat' on line 4"),
        (CLEAN.replace("png,cat", "png,\uff43at."), "on line 2 and .* on line 4. Spell one class alike"),
        ("a,b,c\n001,x,y\n", "Name them 'path' and 'label'"),
    ],
)
def test_an_ambiguity_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_id_that_fits_two_files_is_named(read, tmp_path):
    generate.write(tmp_path / "images/001.png", b"content")
    with pytest.raises(InputError, match="images/001.jpg or images/001.png"):
        read("id,label\n001,cat\n")
