"""The `fwdgraph` command: look at, draw, run, time and compile a model file."""

import argparse
import contextlib
import errno
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from fwdgraph import __version__
from fwdgraph.cli.batches import outputs_for, split
from fwdgraph.cli.bench import timing_report
from fwdgraph.cli.feeds import named_files, read_feeds
from fwdgraph.cli.results import check_format, print_results, write_results
from fwdgraph.cli.table import Spelling
from fwdgraph.errors import FwdGraphError, GraphError
from fwdgraph.graph.graph import Graph
from fwdgraph.interop.files import load
from fwdgraph.ir.arrays import Array
from fwdgraph.ir.order import with_bodies
from fwdgraph.ir.shapes import Shape, show
from fwdgraph.ir.sizes import Name

_CLOSED_PIPE = errno.EINVAL if sys.platform == "win32" else errno.EPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake is one line on stderr."""
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)  # argparse leaves over the files after an option
    for word in rest:
        if word.startswith("-") or "input" not in options:
            parser.error(f"unrecognized argument {word}")
        options.input.append(word)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows cannot take every name otherwise
    try:
        shapes, constants = dict(options.shape) or None, dict(options.constants)
        options.command(load(options.model, shapes, outputs=options.outputs, constants=constants), options)
        sys.stdout.flush()
    except (FwdGraphError, OSError, MemoryError) as error:
        if isinstance(error, OSError) and error.errno == _CLOSED_PIPE and error.filename is None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            return 0
        print(_one_line(str(error) or "out of memory"), end="", file=sys.stderr)
        return 1
    return 0


def _summary(graph: Graph, options: argparse.Namespace) -> None:
    print(graph.summary(limit=None) if options.all else graph.summary())


def _render(graph: Graph, options: argparse.Namespace) -> None:
    path = _spare(options.output or Path(options.model.name).with_suffix(".svg"), graph, options)
    subject = graph.forward(*_first_rows(graph, _feeds(graph, options))) if options.input else graph
    chosen = {"view": options.view, "around": options.around, "collapse": options.collapse}
    print(subject.render(path, **{key: value for key, value in chosen.items() if value is not None}))


def _first_rows(graph: Graph, feeds: Sequence[Array]) -> Sequence[Array]:
    """A picture needs the value of every node at once, so it takes only the rows that fit."""
    first = next(split(graph, feeds, with_bodies(graph.outputs)))
    if any(part.shape != feed.shape for part, feed in zip(first, feeds)):
        shapes = " and ".join(show(part.shape) for part in first)
        print(f"fwdgraph: the picture shows the first rows only, of shape {shapes}", file=sys.stderr)
    return first


def _run(graph: Graph, options: argparse.Namespace) -> None:
    if options.output:
        check_format(graph, _spare(options.output, graph, options))
    results = dict(zip(map(graph.name_of, graph.outputs), outputs_for(graph, _feeds(graph, options))))
    if options.output:
        write_results(graph, results, options.output)
    else:
        print_results(graph, results)


def _bench(graph: Graph, options: argparse.Namespace) -> None:
    feeds = _feeds(graph, options) if options.input else None
    is_whole = not (options.outputs or options.constants)
    print(timing_report(graph, options.model, is_whole, feeds, options.batch, options.threads))


def _compile(graph: Graph, options: argparse.Namespace) -> None:
    explains = options.report or options.ir or options.assembly
    if explains:
        print(graph.compile_report(ir=options.ir, assembly=options.assembly, target=options.target))
    if options.output or not explains:
        path, state = options.output or options.model.stem, dict(options.state) or None
        print(*graph.export_c(path, target=options.target, state=state), sep="\n")


def _feeds(graph: Graph, options: argparse.Namespace) -> Sequence[Array]:
    return read_feeds(graph, options.input, Spelling(options.header, options.decimal_comma))


def _spare(output: Path, graph: Graph, options: argparse.Namespace) -> Path:
    """`output`, provided that it is not a file that the command reads, under any name."""
    for path in (options.model.expanduser(), *(path for _, path in named_files(graph, options.input))):
        if output.exists() and output.samefile(path):
            raise GraphError(f"will not overwrite the input {path}; choose another name with -o")
    return output


def _one_line(message: str) -> str:
    return f"fwdgraph: error: {' '.join(message.split())}\n"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, _one_line(f"{message} (see {self.prog} --help)"))


def _named_shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    parts = [part.strip() for part in sizes.strip("()[] ").split(",") if part.strip()]
    if not name or not all(part.isdecimal() or part.isidentifier() for part in parts):
        raise argparse.ArgumentTypeError(f"expected a name and its sizes, as in x=batch,32; got {text!r}")
    return name, tuple(int(part) if part.isdecimal() else Name(part) for part in parts)


def _constant(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if name:
            return name, json.loads(value)
    raise argparse.ArgumentTypeError(f"expected an input and its value, as in sr=16000; got {text!r}")


def _state(text: str) -> tuple[str, str]:
    name, _, following = text.partition("=")
    if not name or not following:
        raise argparse.ArgumentTypeError(
            f"expected an input and its next value, as in h=h_next; got {text!r}"
        )
    return name, following


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fwdgraph", description="Look at, draw, run, time and compile a model file.")
    parser.add_argument("--version", action="version", version=f"fwdgraph {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Any, purpose: str, fed: bool = True) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=purpose, description=purpose)
        each.set_defaults(command=function)
        each.add_argument(
            "model", type=Path, metavar="MODEL", help="a .onnx, .keras, .h5 or .safetensors file"
        )
        each.add_argument(
            "--shape",
            type=_named_shape,
            action="append",
            default=[],
            metavar="NAME=SIZES",
            help="pin or free the sizes of an input of an ONNX or Keras model, as in x=batch,32",
        )
        each.add_argument(
            "--outputs",
            type=lambda text: text.split(","),
            action="extend",
            metavar="NAMES",
            help="compute only these tensors of an ONNX model, as in action,value",
        )
        each.add_argument(
            "--constants",
            type=_constant,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="fix an input of an ONNX model, as in sr=16000 or scale=[1,2]",
        )
        if fed:
            files = (
                "a .npy or .csv file for each input, in order or as NAME=FILE, or one .npz or .csv for all"
            )
            each.add_argument("input", nargs="*", action="extend", default=[], metavar="INPUT", help=files)
            each.add_argument("-i", "--input", action="append", help="the same as INPUT")
            each.add_argument(
                "--header",
                action=argparse.BooleanOptionalAction,
                help="whether the first line of a CSV input holds names (default: as it looks)",
            )
            each.add_argument("--decimal-comma", action="store_true", help="a CSV input has 1,5 for 1.5")
        return each

    summary = command("summary", _summary, "print the nodes, shapes, parameters and FLOPs", fed=False)
    summary.add_argument("--all", action="store_true", help="list every node of a large model")

    render = command("render", _render, "draw the graph; with inputs, draw its numbers too")
    render.add_argument(
        "-o", "--output", type=Path, help="a .svg, .png, .pdf or .dot file (default: MODEL.svg here)"
    )
    render.add_argument(
        "--view", choices=["ops", "neurons"], help="a box for each op (default), or each neuron"
    )
    render.add_argument("--around", metavar="NODE", help="draw only the neighbourhood of this node")
    render.add_argument("--collapse", action="append", metavar="SCOPE", help="draw this scope as one box")

    run = command("run", _run, "compute the outputs")
    run.add_argument(
        "-o", "--output", type=Path, help="a .csv, .tsv, .npy or .npz file (default: print the values)"
    )

    timing = command("bench", _bench, "time the model, beside ONNX Runtime if that is installed")
    timing.add_argument("--batch", type=_count, metavar="ROWS", help="rows of random input (default: 1)")
    timing.add_argument("--threads", type=_count, default=1, metavar="N", help="for each engine (default: 1)")

    export = command("compile", _compile, "write an object file and a C header, weights included", fed=False)
    export.add_argument(
        "-o", "--output", metavar="PATH", help="write PATH.o and PATH.h (default: MODEL here)"
    )
    export.add_argument("--target", default="host", help="host (default), sse2, avx2, avx512 or aarch64")
    export.add_argument(
        "--state",
        type=_state,
        action="append",
        default=[],
        metavar="IN=OUT",
        help="add a stream to the header, in which output OUT becomes the next step's input IN",
    )
    export.add_argument(
        "--report", action="store_true", help="print what was fused; write files only with -o"
    )
    export.add_argument("--ir", action="store_true", help="the report, followed by the LLVM IR")
    export.add_argument("--assembly", action="store_true", help="the report, followed by the assembly")
    return parser
