import numpy as np
import pandas as pd
import pytest

from cortalign import CortalignWarning, io


def read(tmp_path, text, name="electrodes.csv", **options):
    (tmp_path / name).write_text(text)
    return io.read_electrodes(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("name,x,y,z\nG1,-60,-20,5\nG2,40,10,0\n", {}),
        ("Label;X;Y;Z\nG1;-0,06;-0,02;0,005\nG2;0,04;0,01;0\n", {}),
        ("electrode,x (cm),y (cm),z (cm)\nG1,-6,-2,0.5\nG2,4,1,0\n", {}),
        ("channel,MNI_X,MNI_Y,MNI_Z\nG1,−6,−2,0.5\nG2,4,1,0\n", {"unit": "cm"}),
        (
            "id,R,A,S\nG1,-60,-20,5\nG2,40,10,0\n",
            {"columns": {"name": "id", "x": "R", "y": "A", "z": "S"}},
        ),
    ],
)
def test_positions_come_in_millimetres(tmp_path, text, options):
    (tmp_path / "e.csv").write_bytes(text.encode())
    table = io.read_electrodes(tmp_path / "e.csv", **options)
    assert list(table) == ["name", "x", "y", "z", "hemisphere", "label"]
    assert table.name.tolist() == ["G1", "G2"]
    assert table.hemisphere.tolist() == ["L", "R"]
    np.testing.assert_allclose(table[list("xyz")], [[-60, -20, 5], [40, 10, 0]])


def test_the_files_own_hemisphere_label_and_other_columns(tmp_path):
    table = read(
        tmp_path,
        "name,x,y,z,hemi,region,size,patient\n01,1,40,9,Left,SFG,4.2,007\nNA,,,,n/a,n/a,n/a,007\n",
    )
    assert table.iloc[0].tolist() == ["01", 1, 40, 9, "L", "SFG", 4.2, "007"]
    assert table.loc[1, ["name", "hemisphere", "label"]].tolist() == ["NA", "", ""]
    assert table.loc[1, ["x", "size"]].isna().all()


def test_a_lone_typographic_minus_is_not_read_as_windows_text(tmp_path):
    rows = "".join(f"G{i}\t{x}\t-20.25\t8.0\tleft\tinsula\n" for i, x in enumerate(["−61.5", -58]))
    (tmp_path / "e.tsv").write_bytes(f"name\tx\ty\tz\themisphere\tlabel\n{rows}".encode())
    assert io.read_electrodes(tmp_path / "e.tsv").x.tolist() == [-61.5, -58]


def test_the_sign_of_x_is_not_used_when_the_origin_is_a_corner(tmp_path):
    assert read(tmp_path, "name,x,y,z\nG1,70,150,120\n").hemisphere.tolist() == [""]


def test_coordsystem_gives_the_unit(tmp_path):
    (tmp_path / "sub-1_coordsystem.json").write_text('{"iEEGCoordinateUnits": "cm"}')
    assert read(tmp_path, "name,x,y,z\nG1,-6,2,1\n", "sub-1_electrodes.tsv").x[0] == -60
    with pytest.raises(ValueError, match="do not fit a head in its stated unit, 'cm'"):
        read(tmp_path, "name,x,y,z\nG1,-60,20,10\n", "sub-1_electrodes.tsv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,x,y,z\nG1,-6,2,1\n", "no clear unit"),
        ("name,x,y,z\nG1,-60,2,1\nG1,-50,2,1\n", "line 3.*earlier electrode"),
        ("name,x,y,z\n,-60,2,1\n", "not a name"),
        ("name,x,y,z,hemisphere\nG1,-60,2,1,1\n", "not L or R"),
        ("name,x,y\nG1,-60,2\n", "column for z"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"electrodes.csv.*{message}"):
        read(tmp_path, text)


def test_real_tables(real_data):
    paths = sorted(real_data.rglob("*electrodes.tsv"))
    assert len(paths) == 25
    for path in paths:
        table, plain = io.read_electrodes(path), pd.read_csv(path, sep="\t")
        scale = 1000 if "ieeg" in path.relative_to(real_data).parts[0] else 1
        assert table.name.tolist() == plain.name.tolist()
        np.testing.assert_allclose(table[list("xyz")], plain[list("xyz")] * scale)
        if "Destrieux_label_text" in plain:
            assert table.label.tolist() == plain.Destrieux_label_text.fillna("").tolist()


@pytest.mark.parametrize("values", ["0,0,0", "-1,-1,-1", "999,999,999", "-9999,0,0"])
def test_placeholders_are_missing(tmp_path, values):
    with pytest.warns(CortalignWarning, match="coordinates of G2 are placeholders"):
        table = read(tmp_path, f"name,x,y,z\nG1,-60,0,0\nG2,{values}\n")
    np.testing.assert_array_equal(table[list("xyz")], [[-60, 0, 0], [np.nan] * 3])


@pytest.mark.parametrize(
    ("name", "header", "stated", "space"),
    [
        ("sub-1_space-Other_electrodes.tsv", "x,y,z,a", "Other", "Other"),
        ("sub-1_space-mni_electrodes.tsv", "x,y,z,a", "Other", "mni"),
        ("sub-1_space-ACPC_electrodes.tsv", "x,y,z,a", None, "ACPC"),
        ("sub-1_electrodes.tsv", "mni_x,mni_y,mni_z,a", "ACPC", "MNI"),
        ("native_coordinates.csv", "x,y,z,a", None, "native"),
        ("a.csv", "T1_x,T1_y,T1_z,a", None, "T1"),
        ("a.csv", "x,y,z,mni_x", None, "not that of mni_x"),
    ],
)
def test_the_space_is_taken_from_whatever_tells_it(tmp_path, name, header, stated, space):
    if stated:
        (tmp_path / "sub-1_coordsystem.json").write_text(f'{{"iEEGCoordinateSystem": "{stated}"}}')
    assert read(tmp_path, f"name,{header}\nG1,-60,2,1,-50\n", name).space[0] == space


def test_columns_that_contradict_each_other(tmp_path):
    for column, cell in (("hemisphere", "L"), ("label", "ctx-lh-insula")):
        with pytest.warns(CortalignWarning, match=f"'{column}' and 'x' contradict.* for G1:"):
            read(tmp_path, f"name,x,y,z,{column}\nG1,60,2,1,{cell}\nG2,2,2,1,{cell}\n")
    for header in ("mni_x,t1_y,mni_z", "x (mm),y (cm),z (mm)"):
        with pytest.raises(ValueError, match="contradict each other"):
            read(tmp_path, f"name,{header}\nG1,60,2,1\n")
