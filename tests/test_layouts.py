"""Listings of files, images with masks, and the VOC layout."""

import pytest
from conftest import read_all, stripes, write_folder
from PIL import Image

import lapdae
from lapdae import LapdaeError

NAMES = ["pics/a 1.png", "pics/été.png", "pics/c.png", "pics/d.png"]
LABELS = ["cat", "dog", "cat", "dog"]
ROWS = "".join(f"{name},{label}\n" for name, label in zip(NAMES, LABELS, strict=True))
CLEAN = "path,label\n" + ROWS


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "pics").mkdir()
    for name, pixels in zip(NAMES, stripes(4)[0], strict=True):
        Image.fromarray(pixels).save(tmp_path / name)

    def listed(text):
        (tmp_path / "list.csv").write_bytes(text.replace("HERE", str(tmp_path)).encode())
        return read_all(tmp_path / "list.csv")

    return listed


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ROWS,
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        "My pictures, from old.csv\n\n" + CLEAN.replace("\n", "\n\n") + ",\n",
        "Exported;today\n;\n" + CLEAN.replace(",", ";"),
        "File Name , CLASS\n" + ROWS.replace(",", " , "),
        "mask_file,img,label\n" + ROWS.replace("pics/", "m.png,pics/"),
        "photo,animal\n" + ROWS,
        CLEAN.replace("/", "\\"),
        CLEAN.replace("pics/", ".\\PICS\\").replace(".png", ".PNG"),
        CLEAN.replace("pics/", "C:\\Users\\someone\\data\\pics\\"),
        CLEAN.replace("pics/", "HERE/pics/"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("cat", "Cat", 1).replace("dog", "dog.", 1),
        "id,Label,file,size\n" + "".join(f"{at},{LABELS[at]},{name},20\n" for at, name in enumerate(NAMES)),
    ],
)
def test_a_listing_reads_the_same_however_it_was_saved(listed, text):
    read = listed(text)
    assert (read.names, read.labels, read.skipped) == (NAMES, LABELS, {})


def test_missing_repeated_and_contradicted_files_are_named(listed):
    read = listed(CLEAN + "pics/gone.png,cat\npics/c.png,cat\npics/d.png,cat\n,dog\n")
    assert read.names == NAMES[:3]
    assert read.skipped == {
        "pics/gone.png": "is listed on line 6, but was not found from the table's folder",
        "line 7": "lists pics/c.png again",
        "pics/d.png": "is labelled 'dog', and on line 8 'cat'",
        "line 9": "names no file",
    }


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "1.0", '"1,0"', "2e0"], ["1", "1", "1", "2e0"]),
        (["AA", "Aa", "aa", ""], ["AA", "Aa", "aa", None]),
        (["1.1", "1.10", "007", "NA"], ["1.1", "1.10", "007", None]),
    ],
)
def test_labels_merge_only_where_they_are_plainly_the_same(listed, cells, labels):
    assert listed("path,label\n" + "".join(map("{},{}\n".format, NAMES, cells))).labels == labels


def test_a_doubtful_label_column_is_asked_for_only_when_labels_are_needed(listed, model, tmp_path):
    with pytest.raises(LapdaeError, match=r"'colour', 'animal' .* name one of them label"):
        listed("path,colour,animal\n" + ROWS.replace(",", ",red,"))
    assert lapdae.embed(model, tmp_path / "list.csv").names == NAMES
    assert len(lapdae.inspect(tmp_path / "list.csv", out=tmp_path / "sheet.png")["label_faults"]) == 1


def test_a_listing_is_matched_to_a_folder_in_another_letter_case(model, tmp_path):
    folder = write_folder(tmp_path / "pictures", *stripes(12))
    rows = [f"pictures/{file.parent.name}/{file.name},{file.parent.name.upper()}" for file in folder.glob("*/*")]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    assert lapdae.probe(model, folder, test=tmp_path / "list.csv").summary["accuracy"] == 1


def write_mask(path, value, size=(20, 20)):
    path.parent.mkdir(parents=True, exist_ok=True)
    mask = Image.new("P", size)
    mask.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    mask.paste(value, (0, 0, 5, 5))
    mask.save(path)


def test_masks_are_matched_by_stem_and_are_never_items(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split / "images").mkdir(parents=True)
        for stem, pixels in zip("abc", stripes(3)[0], strict=True):
            Image.fromarray(pixels).save(tmp_path / split / "images" / f"{stem}.jpg")
        for stem, value, size in [("a", 1, (20, 20)), ("b", 2, (10, 20)), ("z", 1, (20, 20))]:
            write_mask(tmp_path / split / "masks" / f"{stem}.png", value, size)
    assert len(read_all(tmp_path).names) == 6
    summary = lapdae.inspect(tmp_path / "train", out=tmp_path / "sheet.png")
    assert (summary["count"], summary["masks"], summary["classes"]) == (3, 2, {})
    assert summary["mask_values"] == {"0": 2, "1": 1, "2": 1}
    assert [item["name"] for item in summary["skipped"]] == ["masks/z.png"]
    assert [item["name"] for item in summary["label_faults"]] == ["images/b.jpg", "images/c.jpg"]


@pytest.fixture
def voc(tmp_path):
    home = tmp_path / "VOCdevkit" / "VOC2007"
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (home / folder).mkdir(parents=True)
    for index, (pixels, label) in enumerate(zip(*stripes(12), strict=True)):
        Image.fromarray(pixels).save(home / "JPEGImages" / f"{index:02}.jpg")
        things = [("across", "down")[label], *(["down"] if index == 0 else [])]
        box = f"<xmin>1</xmin><ymin>2</ymin><xmax>{21 if index == 1 else 20}</xmax><ymax>9.5</ymax>"
        objects = "".join(f"<object><name>{name}</name><bndbox>{box}</bndbox></object>" for name in things)
        (home / "Annotations" / f"{index:02}.xml").write_text(f"<annotation>{objects}</annotation>")
    write_mask(home / "SegmentationClass" / "03.png", 2)
    (home / "ImageSets" / "Main" / "train.txt").write_bytes(b"00\r\n01\r\n02\r\n03\r\n04\r\n\r\n77\r\n")
    (home / "ImageSets" / "Main" / "val.txt").write_text("\n".join(f"{index:02}" for index in range(5, 12)))
    return tmp_path


def test_a_voc_split_gives_its_images_boxes_masks_and_classes(voc, model):
    summary = lapdae.inspect(f"{voc}:train", out=voc / "sheet.png")
    assert (summary["count"], summary["boxes"], summary["masks"]) == (5, 6, 1)
    assert (summary["classes"], summary["skipped"][0]["name"]) == ({"across": 3, "down": 3}, "77")
    assert [item["name"] for item in summary["label_faults"]] == ["VOCdevkit/VOC2007/JPEGImages/01.jpg"]
    assert len(model.embed(voc)) == 12
    scores = lapdae.probe(model, f"{voc}:train", test=f"{voc}/VOCdevkit/VOC2007:val").summary
    assert (scores["count"], scores["test_count"], scores["accuracy"]) == (4, 7, 1)
    with pytest.raises(LapdaeError, match="choose from train, val"):
        model.embed(f"{voc}:test")
