"""Convert a Word document to HTML with mammoth.

mammoth shows hidden text, and drops simple fields and equations, so the document's XML is first
rewritten to hold what a reader sees.
"""

import io
import logging
import re
import zipfile
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

log = logging.getLogger(__name__)
# mammoth's tests of a style's name, for the styles that count as headings. "^=" is "starts with".
_HEADINGS = ("='Title'", "='Subtitle'", "='Caption'", "^='toc'")
_STYLE_MAP = "\n".join(f"p[style-name{style}] => h1:fresh" for style in _HEADINGS)
_REMOVED = ("footnoteReference", "endnoteReference", "rt", "rubyPr", "tblPrEx")
# Elements that mammoth does not know, each with a known element. It reads a smartTag's content.
_RENAMED = dict.fromkeys(("fldSimple", "dir", "bdo", "ruby", "rubyBase"), "smartTag")
_RENAMED |= {"cr": "br", "ptab": "tab"}
# How to write the parts of an equation on one line.
_MATH = {"sup": "^{}", "sub": "_{}", "num": "{}/", "den": "{}", "rad": "√{}"}
_MAIN_PART = re.compile(r"word/document\d*\.xml")
_NAMESPACE = re.compile(r"\{.*?\}")
_BLOCK_END = re.compile(r"</(p|li|h\d|tr)>")
_LONGEST_WARNING = 500  # characters
_MOST_INHERITED = 50  # styles; this ends a cycle


def to_html(archive: zipfile.ZipFile, name: str) -> str:
    """Return a document as HTML, a paragraph a line. What mammoth had to drop is logged."""
    import mammoth

    result = mammoth.convert_to_html(
        _as_seen(archive), style_map=_STYLE_MAP, convert_image=lambda image: []
    )
    if dropped := [each.message for each in result.messages if "ignored" in each.message]:
        warning = _NAMESPACE.sub("", "; ".join(dropped))
        log.warning("warning: %s: %s", name, warning[:_LONGEST_WARNING])
    page = result.value.replace("\n", " ")
    page = page.replace("<td><p>", "<td>").replace("</p></td>", "</td>")  # A row is one block.
    return _BLOCK_END.sub(lambda end_tag: end_tag[0] + "\n", page)


def _as_seen(archive: zipfile.ZipFile) -> io.BytesIO:
    """Return a copy of a document without images, whose XML holds what a reader sees."""
    parts = {part: archive.read(part) for part in archive.namelist() if "/media/" not in part}
    sheet = ElementTree.fromstring(parts.get("word/styles.xml", b"<styles/>"))
    styles = {_value(style, ".", "styleId"): style for style in sheet.iterfind("{*}style")}
    hidden_styles = {style_id for style_id in styles if _style_hides(style_id, styles)}
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as rewritten:
        for part, data in parts.items():
            if _MAIN_PART.fullmatch(part):
                root = ElementTree.fromstring(data)
                namespace = root.tag.removesuffix("document")  # The tag is "{namespace}document".
                _rewrite(root, namespace, hidden_styles, hidden=False)
                data = ElementTree.tostring(root)
            rewritten.writestr(part, data)
    return copy


def _rewrite(element: Element, namespace: str, hidden_styles: set[str], hidden: bool) -> None:
    """Rewrite an element and its children in place, to what a reader sees.

    Word's tags are "p" for a paragraph, "r" for a run of text in one format, and "t" for text.
    `hidden` says whether the paragraph around the element hides its text.
    """
    tag = _local_name(element)
    if tag in ("p", "r"):
        style = _value(element, "{*}pPr/{*}pStyle" if tag == "p" else "{*}rPr/{*}rStyle")
        hidden = _is_hidden(element, inherited=hidden or style in hidden_styles)
    is_page_break = tag == "br" and _value(element, ".", "type") in ("page", "column")
    if tag in _REMOVED or (tag == "r" and hidden):  # The element becomes empty text.
        element.clear()
        element.tag = f"{namespace}t"
    elif tag == "oMath" or is_page_break:  # An equation becomes text, and a page break a space.
        element.text = _equation(element) or " "
        element.tag = f"{namespace}t"
        del element[:]
    elif tag in _RENAMED:
        element.tag = namespace + _RENAMED[tag]
    for child in element:
        _rewrite(child, namespace, hidden_styles, hidden)


def _style_hides(style_id: str, styles: dict[str, Element], depth: int = 0) -> bool:
    """Whether a style hides text, by its own format or by that of a style that it is based on."""
    if depth == _MOST_INHERITED or style_id not in styles:
        return False
    style = styles[style_id]
    parent_hides = _style_hides(_value(style, "{*}basedOn"), styles, depth + 1)
    return _is_hidden(style, inherited=parent_hides)


def _is_hidden(element: Element, inherited: bool) -> bool:
    """Whether a run or a style is formatted as hidden text, or `inherited` if it does not say."""
    if element.find("{*}rPr/{*}vanish") is None:
        return inherited
    return _value(element, "{*}rPr/{*}vanish") not in ("0", "false", "off")


def _value(element: Element, path: str, attribute: str = "val") -> str:
    """An attribute, in any namespace, of the element at `path`, or "" if there is none."""
    attributes = (pair for found in element.iterfind(path) for pair in found.items())
    return next((value for key, value in attributes if key.endswith("}" + attribute)), "")


def _local_name(element: Element) -> str:
    """An element's tag without its namespace."""
    return element.tag.rpartition("}")[2]


def _equation(element: Element) -> str:
    """An equation as it would be typed, such as "x^2+(a+b)/2"."""
    tag = _local_name(element)
    if tag == "t":  # text
        return element.text or ""
    parts = [text for text in map(_equation, element) if text]
    if tag == "d":  # delimiters
        opening = _value(element, "{*}dPr/{*}begChr") or "("
        closing = _value(element, "{*}dPr/{*}endChr") or ")"
        return opening + ",".join(parts) + closing
    if tag == "nary":  # a sum, a product or an integral
        operator = _value(element, "{*}naryPr/{*}chr") or "∫"
        return operator + " ".join(parts)
    text = "".join(parts)
    if tag in _MATH and text:
        operand = text if text.isalnum() else f"({text})"
        return _MATH[tag].format(operand)
    return text
