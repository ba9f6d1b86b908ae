"""Tables of numbers give the same array however they were written, or a message with the line."""

import numpy as np
import pandas as pd
import pytest

from opbench.core.errors import InputError
from opbench.data.files.contents import open_contents
from tests.data.saved_files import assert_holds, noise, opened, smooth

VALUES = [[0.5, -2, 3e-3], [4, 5.25, 6]]


def read(folder, text):
    (folder / "u.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with open_contents(folder / "u.csv") as contents:
        return {key: array.read().tolist() for key, array in contents.arrays.items()}


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-2,3e-3\n4,5.25,6",
        "\ufeff0.5, -2, 3e-3,\r\n,,,\r\n\r\n4, 5.25, 6,\r\n",
        "  0.5   -2  3.0D-03\n  4.0 5.25\t6\n",
        "0.5\t-2\t0.003\n4\t5.25\t6",
        "0,5;-2;0,003\n4;5,25;6",
        '"0.5","\u22122","0.003"\n"4","5.25","6"',
        "# made by a solver\n# p0 p1 p2\n0.5 -2 0.003\n% a note\n4 5.25 6",
        "Run 7, 2024\n\nleft,middle,right\n0.5,-2,0.003\n4,5.25,6",
        "id,p0,p1,p2\nfirst,0.5,-2,0.003\nsecond,4,5.25,6",
        "T in \xb0C,b,c\n0.5,-2,0.003\n4,5.25,6".encode("latin-1"),
        pd.DataFrame(VALUES).to_csv(),
        pd.DataFrame(VALUES).to_csv(index=False),
        pd.DataFrame(VALUES).to_csv(sep="\t"),
        pd.DataFrame(VALUES, columns=[0.0, 0.5, 1.0]).to_csv(),
    ],
)
def test_one_table_however_written(tmp_path, text):
    assert read(tmp_path, text) == {"u": VALUES}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,2,3\n4,5\n7,8,9", "line 2 has 2 values, and line 1 has 3"),
        ("1.5 2\n\n4 5 6", "line 3 has 3 values"),
        ("1.5,oops,3\n4,5,6", "line 1 has 'oops'"),
        ("oops,2,3\n4,5,6", "line 1 has 'oops'"),
        ("1.5,2\n#DIV/0!,5", "line 2 has '#DIV/0!'"),
        ("1.5,2\n4,5\nTotal,7", "line 3 has 'Total'"),
        ("1,234;2\n4;5,678", "'1,234' may mark decimals or thousands"),
        ('"1,234.5",2\n4,5', "line 1 has '1,234.5'"),
        ("0,1,2\n4,5,6", "line 1 may be the columns' numbers"),
        ("1,2\n3,4".encode("utf-16"), "not text in UTF-8"),
        ("only words", "no table of numbers"),
    ],
)
def test_a_table_that_cannot_be_trusted(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_named_columns_above_their_units(tmp_path):
    assert read(tmp_path, "x,u,note\nm,K,\n0.5,2,\n1,3,") == {"u": [2, 3], "x": [0.5, 1]}


def test_a_gap_is_nan(tmp_path):
    values = read(tmp_path, "1.5,,3\n,5,nan\n")["u"]
    np.testing.assert_array_equal(values, [[1.5, np.nan, 3], [np.nan, 5, np.nan]])


def test_tables_give_the_fingerprint_of_the_same_arrays(tmp_path):
    a, u = smooth(10, 16), smooth(10, 16, seed=1)
    np.savez(tmp_path / "same.npz", a=a, u=u)
    (tmp_path / "tables").mkdir()
    np.savetxt(tmp_path / "tables/a.csv", a, delimiter=",")
    np.savetxt(tmp_path / "tables/u.dat", u)
    (tmp_path / "tables/README.txt").write_text("Made in 2024.")
    dataset = opened(tmp_path / "tables")
    assert_holds(dataset, a[:, None], u[:, None])
    assert dataset.info.fingerprint == opened(tmp_path / "same.npz").info.fingerprint


def test_a_table_of_named_columns_for_each_sample(tmp_path):
    clouds = noise(6, 20, 3)
    for number, cloud in enumerate(clouds):
        table = pd.DataFrame(cloud, columns=["Points:0", "Points:1", "p"])
        table.to_csv(tmp_path / f"case{number}.csv", index=False)
    assert_holds(opened(tmp_path), *np.split(clouds.transpose(0, 2, 1), [2], 1))
    (tmp_path / "case3.csv").write_text("The solver failed.")
    with pytest.raises(InputError, match=r"case3\.csv holds no table"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("x,y,p", "{1},{2},{3}"),
        ("X [m],Y [m],Z [m],Pressure [Pa]", "{1},{2},0,{3}"),
        ("p,Points:0,Points:1,Points:2", "{3},{1},{2},0"),
        ("nodenumber, x-coordinate, y-coordinate, pressure", "{0}, {1}, {2}, {3}"),
        ("% Model: plate.mph\n% x   y   T (K)", "{1} {2} {3}"),
    ],
)
def test_columns_of_coordinates_in_a_plane(tmp_path, header, form):
    clouds = noise(6, 20, 3)
    for number, cloud in enumerate(clouds):
        rows = (form.format(place, *point) for place, point in enumerate(cloud.tolist()))
        (tmp_path / f"case{number}.txt").write_text("\n".join([header, *rows]))
    assert_holds(opened(tmp_path), *np.split(clouds.transpose(0, 2, 1), [2], 1))


def test_unnamed_columns_are_not_taken_for_times(tmp_path):
    for number, columns in enumerate(smooth(36, 32).reshape(6, 6, 32)):
        np.savetxt(tmp_path / f"wing{number}.dat", columns.T)
    with pytest.raises(InputError, match="add a header such as `x y p`"):
        opened(tmp_path)


def test_a_table_for_each_frame(tmp_path):
    points, flow = noise(2, 20), noise(6, 3, 20)

    def write(sample, frame, points):
        table = np.vstack([points, flow[sample, frame]]).T
        np.savetxt(tmp_path / f"run{sample}_step{frame}.dat", table, header="x y u")

    for sample, frame in np.ndindex(6, 3):
        write(sample, frame, points)
    assert_holds(opened(tmp_path, trajectories=True), np.broadcast_to(points, (6, 2, 20)), flow)
    write(4, 1, points[:, ::-1])
    with pytest.raises(InputError, match=r"run4_step1\.dat has other points"):
        opened(tmp_path, trajectories=True)
