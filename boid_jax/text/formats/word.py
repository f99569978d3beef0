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
_HEADINGS = ("='Title'", "='Subtitle'", "='Caption'", "^='toc'")
_STYLE_MAP = "\n".join(f"p[style-name{style}] => h1:fresh" for style in _HEADINGS)
_REMOVED = ("footnoteReference", "endnoteReference", "rt", "rubyPr", "tblPrEx")
# Elements that mammoth does not know, each with one that it knows. It reads a smartTag's content.
_RENAMED = dict.fromkeys(("fldSimple", "dir", "bdo", "ruby", "rubyBase"), "smartTag")
_RENAMED |= {"cr": "br", "ptab": "tab"}
# How to write the parts of an equation on one line.
_MATH = {"sup": "^{}", "sub": "_{}", "num": "{}/", "den": "{}", "rad": "√{}"}


def to_html(archive: zipfile.ZipFile, name: str) -> str:
    """The document as HTML, a paragraph a line. What mammoth had to drop is logged."""
    import mammoth

    parts = {part: archive.read(part) for part in archive.namelist() if "/media/" not in part}
    styles = ElementTree.fromstring(parts.get("word/styles.xml", b"<styles/>"))
    by_id = {_value(style, ".", "styleId"): style for style in styles.iterfind("{*}style")}
    hidden = {style for style in by_id if _style_hides(style, by_id)}
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as rewritten:
        for part, data in parts.items():
            if re.fullmatch(r"word/document\d*\.xml", part):
                root = ElementTree.fromstring(data)
                _rewrite(root, root.tag.removesuffix("document"), hidden, False)
                data = ElementTree.tostring(root)
            rewritten.writestr(part, data)
    result = mammoth.convert_to_html(copy, style_map=_STYLE_MAP, convert_image=lambda image: [])
    if dropped := [each.message for each in result.messages if "ignored" in each.message]:
        log.warning("warning: %s: %s", name, re.sub(r"\{.*?\}", "", "; ".join(dropped))[:500])
    page = result.value.replace("\n", " ").replace("<td><p>", "<td>").replace("</p></td>", "</td>")
    return re.sub(r"</(p|li|h\d|tr)>", "\\g<0>\n", page)


def _rewrite(element: Element, namespace: str, hidden_styles: set[str], hidden: bool) -> None:
    """Rewrite an element in place. `hidden` says whether its paragraph's style hides text."""
    tag = element.tag.rpartition("}")[2]
    if tag in ("p", "r"):
        style = _value(element, f"{{*}}{tag}Pr/{{*}}{tag}Style")
        hidden = _is_hidden(element, hidden or style in hidden_styles)
    if tag in _REMOVED or (tag == "r" and hidden):
        element.clear()
        element.tag = f"{namespace}t"
    elif tag == "oMath" or (tag == "br" and _value(element, ".", "type") in ("page", "column")):
        element.tag, element.text = f"{namespace}t", _equation(element) or " "
        del element[:]
    elif tag in _RENAMED:
        element.tag = namespace + _RENAMED[tag]
    for child in element:
        _rewrite(child, namespace, hidden_styles, hidden)


def _style_hides(style_id: str, styles: dict[str, Element], depth: int = 50) -> bool:
    """Whether a style hides text, or inherits that. `depth` ends a cycle of styles."""
    if not depth or (style := styles.get(style_id)) is None:
        return False
    return _is_hidden(style, _style_hides(_value(style, "{*}basedOn"), styles, depth - 1))


def _is_hidden(element: Element, inherited: bool) -> bool:
    """Whether a run or a style is formatted as hidden text."""
    if element.find("{*}rPr/{*}vanish") is None:
        return inherited
    return _value(element, "{*}rPr/{*}vanish") not in ("0", "false", "off")


def _value(element: Element, path: str, attribute: str = "val") -> str:
    """An attribute, in any namespace, of the element at `path`, or "" if there is none."""
    attributes = (pair for found in element.iterfind(path) for pair in found.items())
    return next((value for key, value in attributes if key.endswith("}" + attribute)), "")


def _equation(element: Element) -> str:
    """An equation as it would be typed, such as "x^2+(a+b)/2"."""
    tag = element.tag.rpartition("}")[2]
    parts = [text for text in map(_equation, element) if text]
    text = (element.text or "") if tag == "t" else "".join(parts)
    if tag == "d":
        opening, closing = (_value(element, f"{{*}}dPr/{{*}}{end}Chr") for end in ("beg", "end"))
        return (opening or "(") + ",".join(parts) + (closing or ")")
    if tag == "nary":
        return (_value(element, "{*}naryPr/{*}chr") or "∫") + " ".join(parts)
    if tag in _MATH and text:
        return _MATH[tag].format(text if text.isalnum() else f"({text})")
    return text
