from kernelwright.gen.indent import indented

SOURCE = """\
#define TWICE(a) { \\
    a; a; }

/* A brace { in a comment,
 * over two lines. */
static void scale(
    float *x,
    int n) {
    for (int i = 0; i < n; i++)
        #pragma GCC unroll 2
        for (int j = 0; j < n; j++) {
            __asm__("add %0%{" : "+r"(j));
            *x = 1 +
                2 +
                3;
        }

    /* The next step. */
    for (int i = 0; i < n; i++)
        if (i)
            x[i] = 0;
        else
            x[i] = 1;
    if (n) {
        x[0] = 2;
    } else {
        x[0] = 3;
    }
}
"""


def test_source_is_indented_by_its_brackets_whatever_its_own_indentation():
    for margin in ("", " " * 10):
        assert indented("\n".join(margin + line.strip() for line in SOURCE.splitlines())) == SOURCE


def test_blank_lines_stay_only_between_definitions_and_before_comments():
    spread = "int a;\n\n\nvoid f() {\n\n/* one */\na++;\n  \na++;\n\n/* two */\na--;\n\n}\n"
    assert indented(spread) == "int a;\n\nvoid f() {\n    /* one */\n    a++;\n    a++;\n\n    /* two */\n    a--;\n}\n"
