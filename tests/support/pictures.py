"""Reading a picture back, as a browser would."""

import re
import xml.etree.ElementTree as ET

SVG = "{http://www.w3.org/2000/svg}"
TOOLTIP = "{http://www.w3.org/1999/xlink}title"

NAMES = ["onnx::Gemm_0", "x:0", "<a> <b>", "w\\", "\\N", "Node", 'a"b&c', "{p|q}", "隠れ層"]
NAMES += ["&lt;", "<script>", "a]]>b", 'charset="x"', "<!--"]


def words(element):
    return [text.text.replace("\N{MINUS SIGN}", "-") for text in element.iter(f"{SVG}text")]


class Picture:
    def __init__(self, svg):
        self.root = ET.fromstring(svg)
        self.words = words(self.root)
        self.tooltips = [each.get(TOOLTIP) for each in self.root.iter() if each.get(TOOLTIP)]
        self.boxes = {words(group)[0]: group for group in self.groups("node")}

    def groups(self, kind):
        return [group for group in self.root.iter(f"{SVG}g") if group.get("class") == kind]

    def says(self, title):
        """The lines of a box below its title."""
        return [" ".join(line.split()) for line in words(self.boxes[title])[1:]]

    def shapes(self, title):
        """The outline of a box, and then its tiles."""
        return [each for each in self.boxes[title].iter() if each.get("fill") and each.tag != f"{SVG}text"]

    def fill(self, title):
        return self.shapes(title)[0].get("fill")


def bounds(shape):
    """Left, top, right and bottom."""
    if shape.tag == f"{SVG}ellipse":
        x, y, radius = (float(shape.get(name)) for name in ("cx", "cy", "rx"))
        return x - radius, y - radius, x + radius, y + radius
    numbers = [float(each) for each in re.findall(r"-?[\d.]+", shape.get("points") or shape.get("d"))]
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])


def lightness(color):
    return sum(bytes.fromhex(color[1:]))


def drawn(subject, folder, **options):
    return Picture(subject.render(folder / "picture.svg", **options).read_bytes())
