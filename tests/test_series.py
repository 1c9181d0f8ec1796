import numpy as np
import pytest
import torch
from conftest import read_all, stripes
from hypothesis import given
from hypothesis import strategies as st

import lapdae
from lapdae import LapdaeError
from lapdae.data.gaps import bridged

VALUES = np.array([[0.5, -1.25, 1234.5, 4, 5.5, 6], [7.25, 8, 9.5, -10, 11.5, 12], [3.5, 1, 4.25, 1, 5.5, 9]])
ROWS = ["1,0.5,-1.25,1234.5,4,5.5,6", "2,7.25,8,9.5,-10,11.5,12", "1,3.5,1,4.25,1,5.5,9"]
BARE = "\n".join(ROWS) + "\n"
NAMED = "label,t0,t1,t2,t3,t4,t5\n" + BARE
RECORDING = "time,x,y\n0,0.5,7.25\n0.1,-1.25,8\n0.2,1234.5,9.5\n0.3,4,-10\n0.4,5.5,11.5\n0.5,6,12\n"


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def european(text):
    return text.replace(",", ";").replace(".", ",")


SAVED_AS = {
    "clean": str,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": european,
    "decimal commas and tabs": lambda text: european(text).replace(";", "\t"),
    "quoted decimal commas": each_line(lambda line: '"' + european(line).replace(";", '","') + '"'),
    "thousands": lambda text: european(text).replace("1234", "1.234"),
    "quoted thousands": lambda text: text.replace("1234.5", '"1,234.5"'),
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old line ends": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n", 2) + ",,\n,,\n",
    "title": lambda text: "Readings, spring\n\n" + text,
    "padded title": lambda text: "Readings,,,,,,\n,,,,,,\n" + text,
    "details": lambda text: "sep=,\nRate,100\nDate,2024-01-31\n\n" + text,
    "upper case": str.upper,
    "spaces": lambda text: text.replace(",", " , "),
    "last separator": each_line(lambda line: line + ","),
    "minus signs": lambda text: text.replace("-", "\N{MINUS SIGN}"),
    "totals": lambda text: text + "Total,11.25,7.75\n",
    "comment": lambda text: "# made by hand\n" + text + "# the end\n",
}


def read_text(folder, text, axes=None):
    (folder / "a.csv").write_bytes(text.encode())
    return read_all(folder / "a.csv", axes)


@pytest.mark.parametrize("text", [BARE, NAMED], ids=["bare", "named"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_rows_of_series_read_the_same_however_they_were_saved(tmp_path, text, way):
    read = read_text(tmp_path, SAVED_AS[way](text))
    assert (read.names, read.labels, len(read.skipped)) == (["0", "1", "2"], ["1", "2", "1"], way == "totals")
    assert np.array_equal(read.values, VALUES[:, None])


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_recording_reads_the_same_however_it_was_saved(tmp_path, way):
    assert np.array_equal(read_text(tmp_path, SAVED_AS[way](RECORDING)).values, [VALUES[:2]])
    assert np.array_equal(read_all(tmp_path).values, [VALUES[:2]])


@pytest.mark.parametrize(
    "text",
    [
        "class,0,1,2,3,4,5\n" + BARE,
        "0,1,2,3,4,5,6\n" + BARE,
        "label,-100,-50,0,50,100,150\n" + BARE,
        "label,0.0nm,0.05nm,0.1nm,0.15nm,0.2nm,0.25nm\n" + BARE,
        "label,t0,t1,t2,t3,t4,t5,class_1,class_2\n" + each_line(lambda line: line + ",0,1")(BARE),
        "patient_id,split,grade,t0,t1,t2,t3,t4,t5\n" + each_line(lambda line: "7,train," + line)(BARE),
        "".join(f"s{at},{row}\n" for at, row in enumerate(ROWS)),
        "Species,400.5,402.1,403.9,405.5,407.0,408.8\n" + BARE,
        NAMED.replace("t5\n", "t5\n,mV,mV,mV,mV,mV,mV\n"),
        each_line(lambda line: ",".join(line.split(",")[::-1]))(NAMED),
        each_line(lambda line: line[2:] + "," + line[0])(BARE),
        ",id,label,t0,t1,t2,t3,t4,t5,age,note\n" + "".join(f"{at},s{at},{row},40,ok\n" for at, row in enumerate(ROWS)),
        each_line(lambda line: " ".join(f"{float(cell):.7e}" for cell in line.split(",")))(BARE),
    ],
)
def test_labels_and_steps_are_found_among_other_columns(tmp_path, text):
    read = read_text(tmp_path, text)
    assert (read.labels, read.skipped) == (["1", "2", "1"], {})
    assert np.array_equal(read.values, VALUES[:, None])


def test_a_first_column_of_measurements_is_not_taken_for_labels(tmp_path):
    x = np.random.default_rng(0).normal(size=(12, 9))
    np.savetxt(tmp_path / "a.csv", x, delimiter=",")
    read = read_all(tmp_path / "a.csv")
    assert read.labels == [None] * 12
    assert np.array_equal(read.values, x[:, None])


@pytest.mark.parametrize("names", ["x0,y0,x1,y1,x2,y2", "t0_ch1,t0_ch2,t1_ch1,t1_ch2,t2_ch1,t2_ch2"])
def test_names_of_columns_give_channels(tmp_path, names):
    read = read_text(tmp_path, f"label,{names}\n{BARE}")
    assert np.array_equal(read.values, VALUES.reshape(3, 3, 2).swapaxes(1, 2))


@pytest.mark.parametrize(
    "head",
    [
        "time,T,P\n",
        "time,Na,K\n",
        "day,x,y\n",
        "Date,2024-01-31\nSubject,S01\ntime,Voltage,Current\n",
        "Readings, spring, site A, left\ntime,a,b\n",
        "time,a,b\ns,V,A\n",
        "time,a,b\n-,-,m\n",
        "time,a,b,event\n",
        "",
    ],
)
def test_every_channel_of_a_recording_is_kept_and_its_clock_is_not(tmp_path, head):
    x = np.random.default_rng(0).integers(0, 500, (2, 60))
    notes = [",stim" * (at == 55 and "event" in head) for at in range(60)]
    text = head + "".join(f"{at},{a},{b}{notes[at]}\n" for at, (a, b) in enumerate(x.T))
    assert np.array_equal(read_text(tmp_path, text).values, [x])


@pytest.mark.parametrize("names", ["x y z", "Fp1 Fp2 F3 F4 C3 C4 O1 O2", "ch1 ch2 ch3 ch4 ch5 ch6"])
def test_named_channels_need_no_clock(tmp_path, names):
    x = np.random.default_rng(0).normal(size=(30, len(names.split())))
    np.savetxt(tmp_path / "a.csv", x, header=names)
    assert np.array_equal(read_all(tmp_path / "a.csv").values, [x.T])


def test_a_last_column_of_labels_stays_out_of_padded_series(tmp_path):
    read = read_text(tmp_path, "0.5,0.25,0.1,0,0,2\n0.7,0.35,0,0,0,1\n")
    assert (read.labels, read.values[0].shape) == (["2", "1"], (1, 5))


def test_a_class_named_like_a_summary_is_kept(tmp_path):
    names = ["average", "good", "average"]
    read = read_text(tmp_path, "".join(f"{name}{row[1:]}\n" for name, row in zip(names, ROWS, strict=True)))
    assert read.labels == names


@pytest.mark.parametrize("text", [NAMED + BARE, BARE * 4])
def test_a_table_of_series_in_a_folder_is_not_taken_for_one_recording(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert "holds many series" in read_all(tmp_path).skipped["a.csv"]


def test_one_long_or_wild_series_does_not_set_the_size_or_stop_the_rest(small, tmp_path):
    x = np.full((300, 900), np.nan)
    x[:, :40] = stripes(300, (40,), 1)[0][..., 0]
    x[0], x[1] = np.arange(900) % 200, x[1] * 1000
    assert lapdae.pretrain(x, recipe=small["stack"]).summary["shape"] == [1, 40]
    assert lapdae.inspect(x, tile=40)["tiles"] == 299 + 23


def test_several_ids_together_name_a_recording(tmp_path):
    rows = [f"{at},{at // 6},{at // 3 % 2},{at % 3},{at}" for at in range(12)]
    read = read_text(tmp_path, "\n".join(["id,subject_id,trial,time,v", *rows]))
    assert read.names == ["0/0", "0/1", "1/0", "1/1"]
    assert np.array_equal(read.values, np.arange(12).reshape(4, 1, 3))


def test_ids_part_a_long_table_into_recordings(tmp_path):
    text = "id,time,v,label\n" + "".join(f"s{i},{t},{VALUES[i, t]},{'ab'[i]}\n" for t in range(6) for i in range(2))
    read = read_text(tmp_path, text)
    assert (read.names, read.labels) == (["s0", "s1"], ["a", "b"])
    assert np.array_equal(read.values, VALUES[:2, None])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v\n0,5\n1\n2,25\n", [0.5, 1, 2.25]),
        ("CO2\n0,5\n1,5\n", [0.5, 1.5]),
        ("Readings\ntime,value\n0,512\n1,498\n", [512, 498]),
        ("date,v\n20240130,1\n20240131,2\n20240201,3\n20240203,4\n", [1, 2, 3, np.nan, 4]),
        ("1\n\n3\n\n", [1, np.nan, 3]),
        ("Date,v\n2024-01-05,4\n2024-01-04,3\n2024-01-02,2\n2024-01-01,1\n", [1, 2, np.nan, 3, 4]),
        ("Time (s),v\n0,1\n1,NA\n2,\n3,#DIV/0!\n4,5\n", [1, np.nan, np.nan, np.nan, 5]),
        ("# time,v\n0,1\n1,2\n", [1, 2]),
        ("0.5,1,2.25,7,3\n", [0.5, 1, 2.25, 7, 3]),
    ],
)
def test_single_channels_and_their_gaps(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    np.testing.assert_array_equal(read_all(tmp_path).values, [[expected]])


def test_bad_rows_are_named_and_the_rest_go_on(tmp_path):
    read = read_text(tmp_path, NAMED + "2,1,2,about 3,4,5,6\n2,,,,,,\n1,1,5,2,3,4,5,6\n" + ROWS[0])
    assert read.names == ["0", "1", "2", "6"]
    assert "'about 3' on line 5" in read.skipped["3"]
    assert (read.skipped["4"], read.skipped["5"]) == ("has only gaps", "has 8 cells on line 7, but 7 names")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no rows"),
        (b"age,t0,t1,t2,t3,t4,grade\n40,1,2,3,4,5,1\n", "'age', 'grade' .* name one of them label"),
        (b"time,a,b\n0,1,5 mV\n1,2,6 mV\n", "'5 mV' on line 2"),
        (b"label,t0,t1\n", "no rows of numbers"),
        (NAMED.encode("utf-16"), "save it as CSV UTF-8"),
        (b'1,"1,234",2,3,4,5\n2,"2,345",2,3,4,5\n', "1,234 on line 1, whose comma may mark decimals or thousands"),
        (("date," + ",".join(f"h{at}" for at in range(24)) + "\n2024-01-01" + ",1" * 24).encode(), "--axes NT"),
        ((BARE + '1,"2' + ",3" * 5 + "\n" + BARE * 5).encode(), "line 4 on: is a quotation mark left open"),
    ],
)
def test_a_table_that_cannot_be_read_for_sure_says_why(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(LapdaeError, match=message):
        read_all(tmp_path / "a.csv")


@given(st.lists(st.none() | st.floats(-9, 9), min_size=1, max_size=12).filter(lambda cells: set(cells) != {None}))
def test_gaps_are_bridged_as_numpy_interpolates(cells):
    x = np.array(cells, float)
    places, known = np.arange(len(x)), ~np.isnan(x)
    np.testing.assert_allclose(
        bridged(torch.tensor(x)[None, None])[0, 0], np.interp(places, places[known], x[known]), atol=1e-9
    )


def test_uneven_series_with_gaps_are_classified_and_each_row_equals_itself_alone(tmp_path):
    x, y = stripes(40, (60,), 1)
    series = [row[: 50 + index % 10, 0].astype(float) for index, row in enumerate(x)]
    series[3][[0, 7, 8]] = np.nan
    lines = [f"{'ab'[label]}\t" + "\t".join(map(str, row)) for label, row in zip(y, series, strict=True)]
    (tmp_path / "a.tsv").write_text("\n".join(lines))
    model = lapdae.pretrain(tmp_path / "a.tsv")
    assert lapdae.probe(model, tmp_path / "a.tsv", labels=10).summary["accuracy"] == 1
    np.testing.assert_allclose(model.embed(tmp_path / "a.tsv"), model.embed(series), atol=1e-4)


def test_shapes_count_even_where_levels_differ_far_more():
    x, y = stripes(60, (60,), 1)
    x = x[..., 0] + np.random.default_rng(0).normal(0, 1e5, (60, 1))
    assert lapdae.probe(lapdae.pretrain(x), (x, y), labels=10).summary["accuracy"] == 1


def test_channels_of_recordings_are_matched_by_name(tmp_path):
    x = stripes(8, (40,), 2)[0] * [1, -3]
    for folder, names, order in [
        ("a", "Pressure,Flow", [0, 1]),
        ("b", "flow (l/s),PRESSURE", [1, 0]),
        ("c", "u,v", [0, 1]),
    ]:
        (tmp_path / folder).mkdir()
        for index, recording in enumerate(x):
            np.savetxt(
                tmp_path / folder / f"{index}.csv", recording[:, order], delimiter=",", header=names, comments=""
            )
    model = lapdae.pretrain(tmp_path / "a")
    assert np.array_equal(model.embed(tmp_path / "a"), model.embed(tmp_path / "b"))
    np.testing.assert_allclose(model.embed(x), model.embed(tmp_path / "a"), atol=1e-5)
    with pytest.raises(LapdaeError, match="no column 'pressure'"):
        model.embed(tmp_path / "c")
    with pytest.raises(LapdaeError, match="never written to"):
        lapdae.embed(model, tmp_path / "a", out=tmp_path / "a" / "0.csv", force=True)
