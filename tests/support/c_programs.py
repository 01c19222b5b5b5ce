"""Building and running C programs on exported graphs, on this machine or on an emulated AArch64."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from fwdgraph.ir.sizes import resolve

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]

# Reads the inputs from stdin and writes the outputs to stdout. Whatever is written past an array is noticed.
_FILTER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

int main(void) {{
    size_t bytes[] = {{{byte_counts}, 1 + model_scratch_bytes({sizes})}};
    enum {{ COUNT = sizeof bytes / sizeof *bytes, MARGIN = 64 }};
    unsigned char *array[COUNT];
    if (bytes[COUNT - 1] != 1 + MODEL_SCRATCH_BYTES({sizes})) return 10;
    for (int i = 0; i < COUNT; i++) {{
        array[i] = memset(malloc(bytes[i] + MARGIN), 0xFF, bytes[i] + MARGIN);
        if (i < {inputs} && fread(array[i], 1, bytes[i], stdin) != bytes[i]) return 11;
    }}
    int status = model_predict({arguments}, array[COUNT - 1] + 1, bytes[COUNT - 1] - 1);
    for (int i = 0; i < COUNT; i++) {{
        for (int past = 0; past < MARGIN; past++) if (array[i][bytes[i] + past] != 0xFF) return 12;
        if (i >= {inputs} && i < COUNT - 1) fwrite(array[i], 1, bytes[i], stdout);
    }}
    return status;
}}
"""


def tool(name):
    if shutil.which(name) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the program {name}")
    return name


def run_c(folder, source, objects, *, target="host", language="c", stdin=b""):
    """Compile and link the source, run it, and return what it prints. It must exit with 0."""
    if target == "aarch64":
        compiler, emulator = [tool("aarch64-linux-gnu-gcc"), "-static"], [tool("qemu-aarch64")]
    else:
        compiler, emulator = [tool("gcc" if language == "c" else "g++")], []
    main, program = folder / f"main.{language}", folder / "main"
    main.write_text(source)
    standard = "-std=c99" if language == "c" else "-std=c++11"
    subprocess.run(
        [*compiler, standard, *STRICT, main, *objects, "-lm", "-pthread", "-o", program], check=True
    )
    return subprocess.run([*emulator, program], input=stdin, stdout=subprocess.PIPE, check=True).stdout


def outputs_in_c(graph, feeds, folder, target="host"):
    """The outputs of the exported graph for feeds by name."""
    code, _ = graph.export_c(folder / "model", target=target)
    arrays, sizes, _ = graph.signature.bind((), feeds, copy=False)
    outputs = [np.empty([resolve(size, sizes) for size in node.shape], node.dtype) for node in graph.outputs]
    counts = [array.nbytes for array in (*arrays, *outputs)]
    source = _FILTER.format(
        byte_counts=", ".join(map(str, counts)),
        sizes=", ".join(map(str, sizes.values())),
        inputs=len(arrays),
        arguments=", ".join(
            [*map(str, sizes.values()), *(f"(void *)array[{at}]" for at in range(len(counts)))]
        ),
    )
    printed = run_c(folder, source, [code], target=target, stdin=b"".join(map(np.ndarray.tobytes, arrays)))
    starts = np.cumsum([0, *counts[len(arrays) :]])
    return [np.ndarray(like.shape, like.dtype, printed, start) for like, start in zip(outputs, starts)]
