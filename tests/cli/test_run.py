"""`run` on pictures, sounds and folders."""

import numpy as np
import pytest
import soundfile
from PIL import Image

from kernelwright.cli import sounds
from kernelwright.cli.pictures import Pictures
from kernelwright.errors import InputError
from tests.support.cli import run, succeed

onnx = pytest.importorskip("onnx")

from bench.networks import Builder  # noqa: E402

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


@pytest.fixture(autouse=True)
def in_a_folder_with_a_picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("in.png")


def model(shape, layers=lambda net, x: net("Identity", x), element=onnx.TensorProto.FLOAT):
    net = Builder()
    built = net.model(layers(net, net.input(shape, element=element)))
    built.graph.output[0].type.Clear()
    onnx.save(built, "model.onnx")
    return "model.onnx"


def doubling(net, x):
    return net("Resize", x, "", [1.0, 1.0, 2.0, 2.0], coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def seen(path, source="in.png", *flags):
    """The array that the model is given."""
    succeed("run", path, source, "--out", "seen.npz", *flags)
    (array,) = np.load("seen.npz").values()
    return array


def picture(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize("flags", [(), ("--range", "-1,1"), ("--range", "0,255", "--bgr"), ("--pad-to", 8)])
def test_a_picture_comes_back_as_it_went_in(flags):
    succeed("run", model([1, 3, "h", "w"], doubling), "in.png", "--out", "out.png", *flags)
    assert np.array_equal(picture("out.png"), PIXELS.repeat(2, 0).repeat(2, 1))


def test_flags_scale_normalize_reorder_and_pad():
    flags = "--range", "0,2", "--mean", "[0.1, 0.2, 0.3]", "--std", "0.5", "--bgr", "--pad-to", 4
    x = seen(model(["n", 3, "h", "w"]), "in.png", *flags)
    assert x.shape == (1, 3, 8, 12)
    expected = (PIXELS[..., ::-1] / 255 * 2 - [0.1, 0.2, 0.3]) / 0.5
    np.testing.assert_allclose(x[0, :, :6, :10].transpose(1, 2, 0), expected, atol=1e-6)


def test_the_model_decides_the_order_of_axes_the_channels_the_size_and_the_dtype():
    assert np.array_equal(seen(model([1, "h", "w", 3], element=onnx.TensorProto.UINT8)), PIXELS[None])
    grey = np.asarray(Image.open("in.png").convert("L")) / 255
    np.testing.assert_allclose(seen(model([1, 1, "h", "w"]))[0, 0], grey, atol=1e-6)
    outcome = succeed("run", model([3, 12, 20]), "in.png", "--out", "out.jpg")
    assert "resized to the model's 20×12" in outcome.err and picture("out.jpg").shape == (12, 20, 3)


def test_pictures_as_cameras_and_editors_save_them_give_the_same_array():
    path, exif = model([1, 3, "h", "w"]), Image.Exif()
    exif[0x0112] = 6  # the camera was turned
    Image.fromarray(np.rot90(PIXELS)).save("turned.PNG", exif=exif)
    Image.fromarray(PIXELS).convert("RGBA").save("alpha.png")
    Image.fromarray(PIXELS).quantize(256, Image.Quantize.MAXCOVERAGE).save("palette.png")
    for name in ("turned.PNG", "alpha.png", "palette.png"):
        assert np.array_equal(seen(path, name), seen(path)), name
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("deep.tif")
    np.testing.assert_allclose(seen(path, "deep.tif")[0], [PIXELS[..., 0] / 255] * 3, atol=1e-6)


def test_resized_grey_of_16_bits_does_not_wrap_around_in_bytes(tmp_path):
    Image.fromarray(np.array([[0, 0, 0, 65535, 65535, 65535]], np.uint16)).save("edge.png")
    row = Pictures().read(tmp_path / "edge.png", (1, 1, 1, 13), np.uint8)[0].ravel().tolist()
    assert row == sorted(row) and (row[0], row[-1]) == (0, 255)


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_gives_its_colours(tmp_path):
    Image.fromarray(PIXELS[..., 0]).convert("P").save("logo.png", transparency=bytes(range(256)))
    array, _ = Pictures().read(tmp_path / "logo.png", (None, None, 3), np.uint8)
    assert np.array_equal(array, PIXELS[..., [0, 0, 0]])


def test_what_a_format_cannot_read_or_hold_is_bad_input(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)).save("broken.png")
    start, _, rest = (broken := tmp_path / "broken.png").read_bytes().rpartition(b"IDAT")
    broken.write_bytes(start + bytes(4) + rest)
    with pytest.raises(InputError, match=r"cannot read the picture .*broken\.png"):
        Pictures().read(broken, (1, 3, None, None), np.float32)
    with pytest.raises(InputError, match=r"cannot write .*out\.webp"):
        Pictures().write(tmp_path / "out.webp", np.zeros((1, 3, 5, 17000), np.float32), (1, 1))
    with pytest.raises(InputError, match=r"cannot write .*out\.flac"):
        sounds.write(tmp_path / "out.flac", np.zeros(90, np.float32), 10**7)
    assert not list(tmp_path.glob("out.*"))


def test_scores_and_class_numbers_become_a_picture_with_a_palette():
    def five_scores(net, x):
        return net("Concat", x, net("Slice", net("Mul", x, 0.5), [0], [2], [1]), axis=1)

    def numbers(net, x):
        return net("ArgMax", x, axis=1, keepdims=0)

    for layers, flags in ((five_scores, ()), (lambda net, x: net("Relu", x), ("--classes",)), (numbers, ())):
        succeed("run", model([1, 3, 6, 10], layers), "in.png", "--out", "out.png", *flags)
        assert Image.open("out.png").mode == "P" and np.array_equal(picture("out.png"), PIXELS.argmax(2))


def test_an_output_beyond_the_range_gets_a_note_and_can_be_stretched():
    path = model([1, 1, 6, 10], lambda net, x: net("Mul", x, 40.0))
    assert "--out-range auto" in succeed("run", path, "in.png", "--out", "out.png").err
    assert not succeed("run", path, "in.png", "--out", "out.png", "--out-range", "auto").err
    assert picture("out.png").min() == 0 and np.sum(picture("out.png") == 255) == 1


@pytest.mark.parametrize("shape", [["t"], ["n", "t"], [1, 1, "t"], [1, "t", 1], [1, 2, "t"]])
def test_a_sound_keeps_its_rate_and_gets_the_models_channels(shape):
    stereo = np.random.default_rng(0).uniform(-0.9, 0.9, (50, 2))
    soundfile.write("in.wav", stereo, 8000, "PCM_24")
    succeed("run", model(shape, lambda net, x: net("Mul", x, 0.5)), "in.wav", "--out", "out.wav")
    samples, rate = soundfile.read("out.wav")
    assert rate == 8000
    np.testing.assert_allclose(samples, (stereo if 2 in shape else stereo.mean(1)) / 2, atol=1e-4)


@pytest.mark.parametrize(("length", "message"), [(0, "no samples"), (50, "has 50 samples, but the model takes 100")])
def test_a_sound_of_the_wrong_length_is_named(length, message, tmp_path):
    soundfile.write("in.wav", np.zeros(length), 8000)
    with pytest.raises(InputError, match=message):
        sounds.read(tmp_path / "in.wav", (1, 1, 100), np.float32)


def test_a_sound_from_an_array_needs_a_rate():
    np.save("x.npy", np.zeros((1, 30)))
    command = "run", model([1, "t"]), "x.npy", "--out", "out.wav"
    assert "--rate" in run(*command).err
    succeed(*command, "--rate", 22050)
    assert soundfile.info("out.wav").samplerate == 22050


def test_a_folder_runs_on_one_build_and_goes_on_past_a_bad_file(tmp_path, builds):
    path, folder = model([1, 3, "h", "w"], doubling), tmp_path / "photos"
    succeed("run", path, "in.png", "--out", "out.png")
    for_one_file = len(builds)
    folder.mkdir()
    Image.fromarray(PIXELS).save(folder / "b.1.png")
    Image.fromarray(PIXELS[:3]).save(folder / "c.JPG")
    for name in ("a.png", "._c.JPG", "Thumbs.db"):
        (folder / name).write_text("no picture")
    outcome = run("run", path, folder, "--out", "results")
    assert outcome.status == 2 and "a: cannot read the picture" in outcome.err and "2 of 3" in outcome.out
    shapes = {file.name: picture(file).shape for file in (tmp_path / "results").iterdir()}
    assert shapes == {"b.1.png": (12, 20, 3), "c.png": (6, 20, 3)}
    assert len(builds) == 2 * for_one_file


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.png --out in.png", "is an input and would be lost"),
        (". --out .", "is an input and would be lost"),
        ("in.png --out o.pdf", "give --out a name such as o.npz"),
        ("in.png --out o.npy", "give --out a name such as o.npz"),
        (". --out o.png", "this command writes a folder"),
        ("in.png --out o.png --format jpg", "--format is for a folder"),
        ("in.png --out o.png --range 255", "the values of black and of white"),
        ("in.png --out o.png --std 0", "divide by zero"),
        ("in.png --out o.png --mean 1,2", "2 numbers, but the model takes 3 channels"),
        ("in.png --out o.png --pick mask", "no output 'mask'"),
        ("in.png --out o.wav --rate 8000", "is not one sound"),
        ("none.png --out o.png", "No such file"),
        ("none.wav --out o.png", "is a sound, but the model takes"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(arguments, message, tmp_path):
    outcome = run("run", model([1, 3, "h", "w"]), *arguments.split())
    assert outcome.status == 2 and message in outcome.err
    assert {file.name for file in tmp_path.iterdir()} == {"in.png", "model.onnx"}
    assert np.array_equal(picture("in.png"), PIXELS)
