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
_MATH_TEMPLATES = {"sup": "^{}", "sub": "_{}", "num": "{}/", "den": "{}", "rad": "√{}"}
_DOCUMENT_XML = re.compile(r"word/document\d*\.xml")
_NAMESPACE = re.compile(r"\{.*?\}")
_BLOCK_END = re.compile(r"</(p|li|h\d|tr)>")
_LONGEST_WARNING = 500  # characters
_MAX_STYLE_DEPTH = 50  # styles; this ends a cycle


def to_html(archive: zipfile.ZipFile, name: str) -> str:
    """Convert a .docx archive to HTML with a paragraph a line, and log what had to be dropped."""
    import mammoth

    result = mammoth.convert_to_html(
        _visible_copy(archive), style_map=_STYLE_MAP, convert_image=lambda image: []
    )
    if dropped := [each.message for each in result.messages if "ignored" in each.message]:
        warning = _NAMESPACE.sub("", "; ".join(dropped))
        log.warning("warning: %s: %s", name, warning[:_LONGEST_WARNING])
    page = result.value.replace("\n", " ")
    # Without a <p> in each cell, a table's row stays on one line and is read as one paragraph.
    page = page.replace("<td><p>", "<td>").replace("</p></td>", "</td>")
    return _BLOCK_END.sub(lambda end_tag: end_tag[0] + "\n", page)


def _visible_copy(archive: zipfile.ZipFile) -> io.BytesIO:
    """Return a copy of a .docx archive without images, whose XML holds only what a reader sees."""
    files = {path: archive.read(path) for path in archive.namelist() if "/media/" not in path}
    style_sheet = ElementTree.fromstring(files.get("word/styles.xml", b"<styles/>"))
    styles = {
        _attribute(style, ".", "styleId"): style for style in style_sheet.iterfind("{*}style")
    }
    hidden_styles = {style_id for style_id in styles if _style_hides(style_id, styles)}
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as rewritten:
        for path, data in files.items():
            if _DOCUMENT_XML.fullmatch(path):
                root = ElementTree.fromstring(data)
                namespace = root.tag.removesuffix("document")  # The tag is "{namespace}document".
                _rewrite(root, namespace, hidden_styles, hidden=False)
                data = ElementTree.tostring(root)
            rewritten.writestr(path, data)
    return copy


def _rewrite(element: Element, namespace: str, hidden_styles: set[str], hidden: bool) -> None:
    """Rewrite an element and its children in place, to what a reader sees.

    Word's tags are "p" for a paragraph, "r" for a run of text in one format, and "t" for text.
    `hidden` says whether the paragraph around the element hides its text.
    """
    tag = _local_name(element)
    if tag in ("p", "r"):
        style_path = "{*}pPr/{*}pStyle" if tag == "p" else "{*}rPr/{*}rStyle"
        has_hidden_style = _attribute(element, style_path) in hidden_styles
        hidden = _is_hidden(element, inherited=hidden or has_hidden_style)
    is_page_break = tag == "br" and _attribute(element, ".", "type") in ("page", "column")
    if tag in _REMOVED or (tag == "r" and hidden):  # The element becomes empty text.
        element.clear()
        element.tag = f"{namespace}t"
    elif tag == "oMath" or is_page_break:
        # An equation becomes text. A page break has no equation in it, and so becomes a space.
        element.text = _equation(element) or " "
        element.tag = f"{namespace}t"
        del element[:]  # Remove the children.
    elif tag in _RENAMED:  # The converter to HTML would drop it, so it gets a similar tag.
        element.tag = namespace + _RENAMED[tag]
    for child in element:
        _rewrite(child, namespace, hidden_styles, hidden)


def _style_hides(style_id: str, styles: dict[str, Element], depth: int = 0) -> bool:
    """Whether a style hides text, by its own format or by that of a style that it is based on."""
    if depth == _MAX_STYLE_DEPTH or style_id not in styles:
        return False
    style = styles[style_id]
    parent_hides = _style_hides(_attribute(style, "{*}basedOn"), styles, depth + 1)
    return _is_hidden(style, inherited=parent_hides)


def _is_hidden(element: Element, inherited: bool) -> bool:
    """Whether Word's element is formatted as hidden text, or `inherited` if it does not say."""
    hidden_property = "{*}rPr/{*}vanish"
    if element.find(hidden_property) is None:
        return inherited
    is_switched_off = _attribute(element, hidden_property) in ("0", "false", "off")
    return not is_switched_off


def _attribute(element: Element, path: str, name: str = "val") -> str:
    """Return the attribute `name`, in any namespace, of the element at `path`, or "" if none."""
    for found in element.iterfind(path):
        for qualified_name, value in found.items():
            if qualified_name.endswith("}" + name):  # It has the form "{namespace}name".
                return value
    return ""


def _local_name(element: Element) -> str:
    """An element's tag without its namespace."""
    return element.tag.rpartition("}")[2]


def _equation(element: Element) -> str:
    """Return an element of Word's equation XML as it would be typed, such as "x^2+(a+b)/2"."""
    tag = _local_name(element)
    if tag == "t":  # text
        return element.text or ""
    parts = [text for text in map(_equation, element) if text]
    if tag == "d":  # delimiters
        opening = _attribute(element, "{*}dPr/{*}begChr") or "("
        closing = _attribute(element, "{*}dPr/{*}endChr") or ")"
        return opening + ",".join(parts) + closing
    if tag == "nary":  # a sum, a product or an integral
        operator = _attribute(element, "{*}naryPr/{*}chr") or "∫"
        return operator + " ".join(parts)
    text = "".join(parts)
    if tag in _MATH_TEMPLATES and text:
        operand = text if text.isalnum() else f"({text})"
        return _MATH_TEMPLATES[tag].format(operand)
    return text
