import pytest

import kernelwright as kw
from kernelwright.workloads import read_workload, toml_file

CLEAN = """\
[[problem]]
name = "up"
op = "conv_transpose"
input = [1, 8, 5, 5]
out_channels = 4
kernel = 4
stride = 2
padding = "same_upper"
dtype = "f32"
layout = "NHWC"
"""
UP = kw.ConvTranspose(input=(1, 8, 5, 5), out_channels=4, kernel=4, stride=2, padding="same_upper", layout="NHWC")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "mes modèles" / "décodeur 1.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_workload(path, **options).problems

    return read


SAVED = {
    "clean": CLEAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "letter case": CLEAN.replace("conv_t", "Conv_T").replace("same_upper", "SAME_UPPER").replace("NHWC", "nhwc"),
    "class name": CLEAN.replace("conv_transpose", "ConvTranspose"),
    "float32": CLEAN.replace("f32", "Float32"),
    "pairs": CLEAN.replace("stride = 2", "stride = [2, 2]"),
    "single brackets": CLEAN.replace("[[problem]]", "[problem]"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_problem(read, form):
    assert read(SAVED[form]) == [UP]


FAULTS = {
    r"problem 1 \('up'\): conv_transpose has no key 'strides'; did you mean 'stride'": CLEAN.replace("ide", "ides"),
    "no key 'Kernel'; did you mean 'kernel'": CLEAN.replace("kernel", "Kernel"),
    "no key 'Op'; did you mean 'op'": CLEAN.replace("op =", "Op ="),
    "no key 'problems'.*did you mean 'problem'": CLEAN.replace("problem", "problems"),
    "did you mean 'conv_transpose'": CLEAN.replace("transpose", "transposed"),
    "needs the key 'kernel'": CLEAN.replace("kernel = 4", ""),
    "stride must be a whole number, not '2'": CLEAN.replace("stride = 2", 'stride = "2"'),
    "not valid TOML.*line 3": CLEAN.replace('"conv_transpose"', "conv_transpose"),
    r"line 2.*U\+201C .*straight quote.*\n +name = “up”": CLEAN.replace('"up"', "“up”"),
    r"U\+201D .*straight quote": CLEAN.replace('"up"', '"up”'),
    r"U\+2019 .*straight quote": CLEAN.replace('"NHWC"\n', "'NHWC’"),
    r"line 6.*U\+00A0 \(no-break space\)": CLEAN.replace("kernel =", "kernel\xa0="),
    r"U\+200B \(zero width space\)": CLEAN.replace("kernel = 4", "kernel = 4\u200b"),
    "put text in double quotes": CLEAN.replace('"f32"', "f32"),
    "square brackets.*\n +kernel = 4x4": CLEAN.replace("kernel = 4", "kernel = 4x4"),
    "square brackets.*\n +input": CLEAN.replace("[1, 8, 5, 5]", "(1, 8, 5, 5)"),
    "in lower case": CLEAN + "weight_symmetric = True",
    "leave the key out": CLEAN + "activation = None",
    "both sides of the point": CLEAN + 'activation = ["leaky_relu", .2]',
    "write = between": CLEAN.replace("kernel =", "kernel:"),
    "start a comment with #": "// layers\n" + CLEAN,
    "leave out the comma": CLEAN.replace('"up"', '"up",'),
    "write / in paths": 'kernels = ["C:\\Users\\fir.py"]\n' + CLEAN,
    "given twice": CLEAN + CLEAN.removeprefix("[[problem]]"),
    "above the first": CLEAN + 'kernels = ["fir.py"]',
    "not valid TOML.*digits": CLEAN.replace("kernel = 4", "kernel = " + "9" * 5000),
    "save it as UTF-8": CLEAN.encode("utf-16"),
    "has no problems": "# nothing yet",
    r"'up'.*the limit is": CLEAN.replace("5, 5", "50000, 50000"),
    r"missing\.py does not exist": 'kernels = ["missing.py"]\n' + CLEAN,
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(read, message):
    with pytest.raises(kw.InputError, match=message):
        read(FAULTS[message])


def test_every_problem_at_fault_is_named_at_once(read):
    with pytest.raises(kw.InputError, match=r"(?s)problem 1 .*problem 3 "):
        read(CLEAN.replace("kernel = 4", "kernel = 0") + CLEAN + CLEAN.replace("f32", "f64"))


def test_a_kernel_file_that_exits_is_a_fault(read, tmp_path):
    (tmp_path / "script.py").write_text("import sys\nsys.exit(0)")
    with pytest.raises(kw.InputError, match=r"script\.py, line 2: SystemExit"):
        read('kernels = ["../script.py"]\n' + CLEAN)


def test_the_limits_on_a_file_are_stated(read):
    with pytest.raises(kw.InputError, match="10,001 problems; the limit is 10,000"):
        read("[[problem]]\n" * 10_001)
    with pytest.raises(kw.InputError, match="limit of 8 MiB"):
        read(CLEAN + "#" * toml_file.MAX_FILE_BYTES)


def test_options_replace_the_files_layout_and_dtype(read):
    quantized = CLEAN.replace("f32", "u8")
    assert read(quantized, layout="Both", dtype="float16") == [
        UP.replace(dtype="f16", layout=k) for k in ("NCHW", "NHWC")
    ]
    with pytest.raises(kw.InputError, match="up: conv_transpose does not support dtype i32"):
        read(CLEAN, dtype="i32")


def test_only_takes_names_patterns_and_operators():
    def names(*only):
        return [problem.name for problem in read_workload("decoders", only=only).problems]

    assert names("UNET.*", "dla.up") == ["unet.up1", "unet.up4", "dla.up"]
    assert (len(names("conv_transpose")), len(names())) == (12, 19)
    with pytest.raises(kw.InputError, match=r"did you mean 'dcgan\.rgb'"):
        names("dcgan.rbg")


def test_an_unknown_workload_names_the_nearest_built_in_one():
    with pytest.raises(kw.InputError, match="did you mean 'decoders'"):
        read_workload("decoder")
