"""VTK, VTU and XDMF files: a file for each sample or frame, with point data as fields."""

import numpy as np
import pytest

from opbench.core.errors import InputError
from opbench.data.files.accounts import unused_files
from opbench.data.files.contents import open_contents
from tests.data.saved_files import assert_holds, noise, opened, printed

meshio = pytest.importorskip("meshio")

POINTS = noise(20, 2)
CELLS = [("triangle", np.array([[0, 1, 2]])), ("quad", np.array([[2, 3, 4, 5]]))]
FLOW = noise(6, 4, 20)


def in_space(vectors):
    return np.pad(vectors, ((0, 0), (0, 1)))


def write(path, points=POINTS, cells=CELLS, cell_data=None, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    meshio.write(path, meshio.Mesh(in_space(points), cells, fields, cell_data))


def frames(folder, form):
    for sample, frame in np.ndindex(6, 4):
        write(
            folder / form.format(sample, 5 * frame), u=FLOW[sample, frame], k=FLOW[sample, 0] ** 2
        )


def read(folder, **options):
    """Each stack's values and axes, by the last level of its key."""
    with open_contents(folder, **options) as contents:
        arrays = (array for array in contents.arrays.values() if not array.fault)
        return {array.key.rpartition("/")[2]: (array.read(), array.axes) for array in arrays}


@pytest.mark.parametrize("suffix", ["vtu", "vtk", "xdmf"])
def test_a_mesh_for_each_sample(tmp_path, suffix):
    clouds = [noise(20 + number, 5) for number in range(6)]
    for number, cloud in enumerate(clouds):
        name = f"{'sedan' if number < 4 else 'van'}_{number}.{suffix}"
        write(tmp_path / name, cloud[:, :2], a=cloud[:, 2], u=in_space(cloud[:, 3:]))
    dataset = opened(tmp_path)
    blocks = [block for part in ("train", "test") for block in dataset.blocks(part, 25)]
    for (_, (inputs, targets)), cloud in zip(blocks, clouds, strict=True):
        np.testing.assert_array_equal(inputs[0].T, cloud[:, [2, 0, 1]])
        np.testing.assert_array_equal(targets[0].T, cloud[:, 3:])
    assert dataset.triangles("test", 0).tolist() == [[0, 1, 2], [2, 3, 4], [2, 4, 5]]
    with open_contents(tmp_path) as contents:
        assert unused_files(contents, ["*/u"]) == ()


def test_a_vector_keeps_its_third_component_if_any_sample_has_one(tmp_path):
    vectors = noise(3, 20, 3)
    vectors[0, :, 2] = 0
    for number, values in enumerate(vectors):
        write(tmp_path / f"case{number}.vtu", u=values)
    np.testing.assert_array_equal(read(tmp_path)["u"][0], vectors)


@pytest.mark.parametrize(
    "form",
    [
        "run{}/step_{}.vtu",
        "run{}_t{:04}.vtk",
        "run{}/sol_{}.vtu",
        "run{}/sol_{}_0.vtu",
        "run{}/VTK/sol_{}/internal.vtu",
    ],
)
def test_a_file_for_each_frame(tmp_path, form):
    frames(tmp_path, form)
    assert read(tmp_path)["u"][1] == ("nx" if "sol" in form else "ntx")
    found = read(tmp_path, frames=True)
    assert {key: axes for key, (_, axes) in found.items()} == {
        "k": "nx",
        "points": "nxc",
        "u": "ntx",
    }
    np.testing.assert_array_equal(found["u"][0], FLOW)
    dataset = opened(tmp_path, trajectories=True, input_key="u,k")
    static = np.concatenate([FLOW[:, :1] ** 2, np.broadcast_to(POINTS.T, (6, 2, 20))], 1)
    assert_holds(dataset, static, FLOW)


def test_pvd_files_give_the_frames_their_times(tmp_path):
    frames(tmp_path, "run{}/sol_{}.vtu")
    for sample in range(6):
        sets = (
            f'<DataSet timestep="{t / 4}" file="run{sample}/sol_{5 * t}.vtu"/>' for t in range(4)
        )
        text = f"<VTKFile><Collection>{''.join(sets)}</Collection></VTKFile>"
        (tmp_path / f"run{sample}.pvd").write_text(text)
    assert opened(tmp_path, trajectories=True, input_key="u").info.time_step == 0.25
    (tmp_path / "run2/sol_15.vtu").unlink()
    with pytest.raises(InputError, match=r"sol_15\.vtu for the time 0.75, and it is missing"):
        read(tmp_path)


def test_faulty_frames_are_named(tmp_path):
    frames(tmp_path, "run{}/step_{}.vtu")
    path, fields = tmp_path / "run3/step_10.vtu", {"k": FLOW[3, 0] ** 2}
    for change, message in (
        (lambda: write(path, u=FLOW[3, 2] * np.nan, **fields), r"run3/step_10\.vtu, holds NaN"),
        (lambda: write(path, **fields), r"missing from the frame .*run3/step_10\.vtu"),
        (lambda: write(path, POINTS + 1, u=FLOW[3, 2], **fields), r"step_10\.vtu has other points"),
        (lambda: path.write_bytes(path.read_bytes()[:300]), r"cannot read step_10\.vtu"),
        (path.unlink, "missing between run3/step_5 and run3/step_15"),
    ):
        change()
        with pytest.raises(InputError, match=message):
            opened(tmp_path, trajectories=True, input_key="u")


def test_an_xdmf_series_for_each_sample(tmp_path, monkeypatch):
    # meshio writes a series' HDF5 file into the current folder.
    monkeypatch.chdir(tmp_path)
    for sample, values in enumerate(FLOW):
        with meshio.xdmf.TimeSeriesWriter(f"run{sample}.xdmf") as writer:
            writer.write_points_cells(POINTS, CELLS[:1])
            for step, frame in enumerate(values):
                writer.write_data(step / 2, point_data={"u": frame})
    dataset = opened(tmp_path, trajectories=True)
    assert dataset.info.time_step == 0.5
    assert_holds(dataset, np.broadcast_to(POINTS.T, (6, 2, 20)), FLOW)
    with open_contents(tmp_path) as contents:
        assert unused_files(contents, ["run*/u"]) == ()
    (tmp_path / "run4.xdmf").write_text("<Xdmf")
    with pytest.raises(InputError, match=r"cannot read run4\.xdmf"):
        opened(tmp_path)
    (tmp_path / "run2.h5").unlink()
    with pytest.raises(InputError, match=r"run2\.xdmf keeps its values in .*run2\.h5"):
        opened(tmp_path)


def test_cell_data_is_refused_with_the_way_to_convert_it(tmp_path):
    for number in range(6):
        write(tmp_path / f"{number}.vtu", cell_data={"p": [[1.0], [2.0]]}, a=FLOW[number, 0])
    with pytest.raises(InputError, match="Cell Data to Point Data"):
        opened(tmp_path, input_key="a", output_key="p")


def test_a_temperature_is_not_taken_for_times(tmp_path):
    for number in range(6):
        write(tmp_path / f"{number}.vtu", kappa=FLOW[number, 0], T=FLOW[number, 1])
    with pytest.raises(InputError, match="--output-key"):
        opened(tmp_path)


def test_one_mesh_for_arrays_of_all_samples(tmp_path):
    np.savez(tmp_path / "data.npz", a=FLOW[:, 0], u=FLOW[:, 1])
    write(tmp_path / "plate.vtu")
    dataset = opened(tmp_path, points_key="plate/points")
    inputs = np.concatenate([FLOW[:, :1], np.broadcast_to(POINTS.T, (6, 2, 20))], 1)
    assert_holds(dataset, inputs, FLOW[:, 1:2])
    assert len(dataset.triangles("test", 0)) == 3


def test_a_form_that_meshio_lacks_is_named(tmp_path):
    (tmp_path / "car.vtk").write_text("# vtk DataFile Version 3.0\ncar\nASCII\nDATASET POLYDATA\n")
    with pytest.raises(InputError, match=r"car\.vtk.*POLYDATA.*unstructured grid"):
        opened(tmp_path)


def test_meshes_beside_array_files_change_nothing(tmp_path):
    np.savez(tmp_path / "data.npz", a=FLOW[:, 0], u=FLOW[:, 1])
    for number in range(2):
        write(tmp_path / f"picture{number}.vtu", a=FLOW[number, 0], u=FLOW[number, 1])
    assert_holds(opened(tmp_path), FLOW[:, :1], FLOW[:, 1:2])


def test_each_sample_has_its_own_triangles(tmp_path):
    for number in range(6):
        cells = [("triangle", np.array([[number, 7, 8]]))]
        write(tmp_path / f"{number}.vtu", cells=cells, a=FLOW[number, 0], u=FLOW[number, 1])
    dataset = opened(tmp_path, shuffle=1)
    for part, place in (("train", 0), ("train", 3), ("test", 0)):
        number = dataset.triangles(part, place)[0, 0]
        np.testing.assert_array_equal(dataset.read(part, 20).targets[place, 0], FLOW[number, 1])


def test_a_file_for_each_field_as_fenics_writes_them(tmp_path):
    for number, (kappa, u, *_) in enumerate(FLOW):
        write(tmp_path / f"run{number}/mesh.vtu")
        write(tmp_path / f"run{number}/kappa000000.vtu", kappa=kappa)
        write(tmp_path / f"run{number}/u000000.vtu", u=u)
    keys = {"input_key": "kappa", "output_key": "u"}
    dataset = opened(tmp_path, **keys)
    inputs = np.concatenate([FLOW[:, :1], np.broadcast_to(POINTS.T, (6, 2, 20))], 1)
    assert_holds(dataset, inputs, FLOW[:, 1:2])
    assert "Not used: run0/mesh.vtu" in printed(dataset)
    write(tmp_path / "run4/kappa000000.vtu", POINTS[::-1], kappa=FLOW[4, 0, ::-1])
    with pytest.raises(InputError, match=r"run4/kappa000000\.vtu and .* have different points"):
        opened(tmp_path, **keys)


def test_the_pieces_of_a_parallel_run_are_no_samples(tmp_path):
    def whole(sample, frame, pieces):
        text = "".join(f'<Piece Source="u_p{piece}_{frame}.vtu"/>' for piece in range(pieces))
        (tmp_path / f"run{sample}/u{frame}.pvtu").write_text(f"<VTKFile>{text}</VTKFile>")

    frames(tmp_path, "run{}/u_p0_{}.vtu")
    sets = "".join(f'<DataSet timestep="{t / 4}" file="u{5 * t}.pvtu"/>' for t in range(4))
    for sample, frame in np.ndindex(6, 4):
        whole(sample, 5 * frame, pieces=1)
        (tmp_path / f"run{sample}/u.pvd").write_text(f"<VTKFile>{sets}</VTKFile>")
    assert opened(tmp_path, trajectories=True, input_key="u").info.time_step == 0.25
    write(tmp_path / "run2/u_p1_5.vtu", POINTS + 1, u=FLOW[0, 0])
    whole(2, 5, pieces=2)
    with pytest.raises(InputError, match=r"run2/u5\.pvtu is a mesh in 2 pieces"):
        read(tmp_path)


def test_fields_patches_and_a_thin_mesh_as_openfoam_writes_them(tmp_path):
    points = np.column_stack([POINTS, np.arange(20) % 2])
    velocities = np.stack([FLOW[:, 0], FLOW[:, 1], 1e-20 * FLOW[:, 2]], -1)
    patch = "# vtk DataFile Version 2.0\ninlet\nASCII\nDATASET POLYDATA\n"
    for number in range(6):
        folder = tmp_path / f"case{number}/VTK"
        (folder / "inlet").mkdir(parents=True)
        (folder / "inlet/inlet_500.vtk").write_text(patch)
        fields = {"U": velocities[number], "p": FLOW[number, 3]}
        meshio.write(
            folder / "case_500.vtk", meshio.Mesh(points, CELLS, fields, {"p": [[1.0], [2.0]]})
        )
    dataset = opened(tmp_path, input_key="p", output_key="U")
    inputs = np.concatenate([FLOW[:, 3:], np.broadcast_to(points.T, (6, 3, 20))], 1)
    assert_holds(dataset, inputs, FLOW[:, :2])
    assert "Not used: case0/VTK/inlet/inlet_500.vtk" in printed(dataset)
    (tmp_path / "case3/VTK/case_500.vtk").write_text(patch)
    with pytest.raises(InputError, match="POLYDATA"):
        read(tmp_path)


def test_rounding_errors_make_no_third_coordinate(tmp_path):
    points = np.column_stack([POINTS, 1e-17 * FLOW[0, 0]])
    meshio.write(tmp_path / "plate.vtu", meshio.Mesh(points, CELLS))
    np.testing.assert_array_equal(read(tmp_path / "plate.vtu")["points"][0], POINTS)


def test_series_of_unequal_lengths_are_refused_as_such(tmp_path):
    frames(tmp_path, "run{}/step_{}.vtu")
    (tmp_path / "run1/step_15.vtu").unlink()
    with pytest.raises(InputError, match=r"run1/step/u.*the same number of frames"):
        opened(tmp_path, trajectories=True, input_key="u")


def test_samples_on_one_mesh_need_parameters_in_their_own_order(tmp_path):
    def parameters(order):
        rows = (f"case{5 * number},{number},{2 * number}\n" for number in order)
        (tmp_path / "params.csv").write_text("case,Re,angle\n" + "".join(rows))

    for number in range(6):
        write(tmp_path / f"case{5 * number}.vtu", u=FLOW[number, 0])
    parameters(range(6))
    with pytest.raises(InputError, match=r"all samples have the same ones.*--input-key.*'params'"):
        opened(tmp_path)
    inputs = opened(tmp_path, input_key="params", output_key="u").read("train", 20).inputs
    assert inputs[:, :2, 0].tolist() == [[number, 2 * number] for number in range(5)]
    parameters([0, 2, 3, 4, 5, 1])
    with pytest.raises(InputError, match=r"params\.csv: .* sort the rows"):
        opened(tmp_path, input_key="params", output_key="u")
