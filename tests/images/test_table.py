import pytest

from suite.commands.data import open_source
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


def test_whole_numbers_in_scientific_notation_are_classes_and_fractions_are_not(read):
    assert read(f"path,label\n001,{12:.18e}\n002,{0:.18e}\nÉté,1.2E+01\n").classes == ["0", "12"]
    with pytest.raises(InputError, match="measurements"):
        read("path,label\n001,1.25e+01\n002,3e+00\n")


def test_renumbering_is_said(read):
    assert "1 to 5 are renumbered 0 to 1" in read("path,label\n001,5\n002,1\n").notes[0]
    assert read("path,label\n001,0\n002,1\n").notes == []


def test_labels_that_look_like_ids_are_not_the_paths(read):
    assert labelled(read("diagnosis,id_code\n2,001\n1,002\n")) == {"images/001.jpg": "2", "images/002.jpg": "1"}


def test_a_name_with_a_comma_or_a_space_is_one_class(read):
    listing = read('path,label,note\n001,"maillot, tank suit","two\nlines"\n002,maillot,\nÉté,hot dog,\n')
    assert listing.classes == ["hot dog", "maillot", "maillot, tank suit"]


def test_na_is_no_class(read):
    listing = read("path,label\n001,NA\n002,1\nÉté,None\n")
    assert (listing.classes, [file["reason"] for file in listing.skipped]) == (
        ["1"],
        ["line 2: no label", "line 4: no label"],
    )


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\n001,a,train\n002,a,val\nÉté,a,test\n",
        "Usage;Path;Label\nTraining;001;a\nPublicTest;002;a\n",
        "name,label,is_valid\n001,a,False\n002,a,True\n",
        "TRAIN,001,a\nVALIDATION,002,a\n",
    ],
)
def test_only_training_rows_are_trained_on(read, tmp_path, text):
    assert labelled(read(text)) == {"images/001.jpg": "a"}
    assert labelled(open_source(tmp_path / "labels.csv").splits["val"]) == {"images/002.jpg": "a"}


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
        ('path,label\n001,"12 inch\n002,b\n', "line 2: a quote is not closed"),
        ('path,label,note\n001,a,"big\n002,b,"small\n', "line 2: a quote is not closed"),
        ('path,label\n001,a\n002,"b', "line 3: a quote is not closed"),
        ("path,label\n001,a\n002,crane, bird\n", "line 3: 3 cells, where the table has 2"),
        ("001,a\n002,b,c\n", "line 2: 3 cells"),
        ("id;target\n001;3\n002;12,7\n", "'12,7' on line 3: these labels look like measurements"),
        ("path,label\n001,cat|dog\n", "several labels in one, 'cat.dog' on line 2"),
        ('path,label\n001,cat\n002,"cat,dog"\n', "several labels"),
        ("path,label\n001,3 14\n", "several labels"),
        ("path,labels\n001,rust scab\n002,rust\n", "several labels"),
        ("path,label,split\n001,a,train\n002,a,2\n", "line 3: the split is '2'"),
        ("path,label,split\n001,a,train\n001,a,val\n", "'train' on line 2 and 'val' on line 3"),
        ("filename,class,xmin\n001,a,3\n", "column 'xmin'"),
        ("a,b\n001,002\n002,001\n", "Cannot tell which columns"),
        ("path,split\n001,train\n002,val\n", "Name them 'path' and 'label'"),
        ("path,label,split\n001,cat,train\n002,Cat,val\n", "Spell one class alike"),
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
