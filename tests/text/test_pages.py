"""HTML and Word: what a reader sees is read, and hidden text is not."""

import pytest

from boid_jax.errors import UserError
from tests.text.support import A, B, a, b, docx, paragraphs, read, rezipped

NO = "Sign in first. Then try again."


@pytest.mark.parametrize(
    "hidden",
    [
        f"<div hidden><div>{NO}</div><p>{NO}<br></div>",
        f"<p style='color: red; DISPLAY : none'>{NO}",
        f"<div style=visibility:hidden>{NO}</div>",
        f"<section><p hidden><b>{NO}</b><br/>{NO}</section>",
        f"<ul><li hidden>{NO}<li hidden><p>{NO}</ul>",
        f"<table><tr hidden><td>{NO}<td>{NO}<tr><td hidden>{NO}</table>",
        f"<style>/* x */ b {{ top: 0 }} .off, p#tip {{ display: none }}</style><p id=tip>{NO}</p>"
        f"<div class='wide off'>{NO}</div>",
        f"<span class=sr-only>{NO}</span>",
        f"<dialog>{NO}</dialog><iframe>{NO}</iframe><video><source src=x><track>{NO}</video>",
        "<input hidden><img style='display:none'><svg/>",
    ],
)
def test_hidden_html_is_not_read(hidden):
    assert read(f"<p>{a}</p>{hidden}<p>{b}</p>", "x.html") == [A, B]


@pytest.mark.parametrize(
    "start",
    [
        "<p aria-hidden=true>",
        "<p style='overflow: hidden'>",
        "<style>@media print { i { top: 0 } .web { display: none } }</style><p class=web>",
        "<style>.web .ad, .web::after { display: none }</style><p class=web>",
        "<style>.tab { display: none } .tab.on { display: block }</style><p class='tab on'>",
        "<style>.tab { display: none }</style><p class=tab style='display: block'>",
        "<dialog open>",
        f"<p hidden>{NO}<div>",
    ],
)
def test_visible_html_is_read(start):
    assert read(f"{start}{b}", "x.html") == [B]


def test_a_hidden_element_that_is_not_closed_is_refused():
    with pytest.raises(UserError, match="line 2: <div> is not closed"):
        read(f"<body><p>{a}\n<div hidden><p>{b}</body>", "x.html")


@pytest.mark.parametrize(
    "ending",
    [
        ".<sup>1</sup>",
        ".<sup>2, 4–6</sup>",
        ".<sup>1</sup><sup>,</sup><sup>2</sup>",
        ".<sup>a</sup>",
        ".<a href=#n1><sup>1</sup></a>",
        ".<sup><a href=#n1><span>[</span>1<span>]</span></a></sup><sup>[<i>source?</i>]</sup>",
        ". <sup>3</sup>",
        "<sup>12</sup>.",
        " <sup>[3]</sup>.",
    ],
)
def test_raised_citations_are_dropped(ending):
    assert read(f"<p>A fox crossed the yard{ending} {B[1]}", "x.html") == [B]


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("It covers 10<sup>3</sup> m<sup>2</sup>.", "It covers 10³ m²."),
        ("So (a+b)<sup>-2</sup> is small.", "So (a+b)⁻² is small."),
        ("<sup>14</sup>C dates the 2<sup>nd</sup> pot.", "¹⁴C dates the 2nd pot."),
        ("The H<sub>2</sub>O is un&shy;safe.", "The H2O is unsafe."),
        ("Let <math><mi>x</mi><annotation>\\chi</annotation></math> grow.", "Let x grow."),
        ("Say <ruby>雨<rp>(<rt>あめ<rp>)</ruby><ruby>傘<rt>かさ</ruby> now.", "Say 雨傘 now."),
    ],
)
def test_inline_markup(markup, text):
    assert read(f"<p>{B[0]} {markup}", "x.html")[0] == [B[0], text]


@pytest.mark.parametrize(
    ("declaration", "encoding", "text"),
    [
        ("<meta charset='windows-1257'>", "cp1257", "Šuo bėga į kiemą."),
        (
            '<meta http-equiv=Content-Type content="text/html; charset=iso-8859-15">',
            "l9",
            "Un œuf.",
        ),
        ('<?xml version="1.0" encoding="ISO-8859-5"?>', "iso8859-5", "Идёт снег."),
        ("<meta charset=koi8-u>", "koi8-u", "Їжак спить."),
        ("<meta charset=iso-8859-1>", "cp1252", A[2]),
        ("<meta charset=iso-8859-1>", "utf-8-sig", A[2]),
        ("<meta charset=utf-8>", "cp1252", A[2]),
    ],
)
def test_a_declared_charset_is_used_if_it_can_be_true(declaration, encoding, text):
    assert read(f"{declaration}<p>{text}".encode(encoding), "x.html") == [[text]]


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def math(text):
    return f"<m:r><m:t>{text}</m:t></m:r>"


def word(body):
    """A document with this XML as its body, and with a style `Secret` that hides text."""
    style = '<w:style w:type="character" w:styleId="Secret"><w:rPr><w:vanish/></w:rPr></w:style>'
    for name, base in [("Son", "Secret"), ("Grandson", "Son"), ("Ring", "Ring")]:
        parent = f'<w:basedOn w:val="{base}"/>'
        style += f'<w:style w:type="character" w:styleId="{name}">{parent}</w:style>'

    def change(xml):
        return xml.replace("<w:body>", f"<w:body>{body}").replace(
            "</w:styles>", f"{style}</w:styles>"
        )

    return rezipped(docx(), change)


FIELD = '<w:r><w:fldChar w:fldCharType="{}"/></w:r>'.format


@pytest.mark.parametrize(
    ("xml", "text"),
    [
        (f'<w:fldSimple w:instr="REF x">{run("Table 2")}</w:fldSimple>', "Table 2"),
        (
            f"{FIELD('begin')}<w:r><w:instrText>REF x</w:instrText></w:r>{FIELD('separate')}"
            f"{run('Table 2')}{FIELD('end')}",
            "Table 2",
        ),
        (f"<m:oMath>{math('x')}{math('=1')}</m:oMath>", "x=1"),
        (
            f"<m:oMath><m:f><m:num>{math('a+b')}</m:num><m:den><m:sSup><m:e>{math('c')}</m:e>"
            f"<m:sup>{math(2)}</m:sup></m:sSup></m:den></m:f></m:oMath>",
            "(a+b)/(c^2)",
        ),
        (f"<m:oMath>{math('f')}<m:d><m:e>{math('x')}</m:e></m:d></m:oMath>", "f(x)"),
        (
            '<m:oMath><m:nary><m:naryPr><m:chr m:val="∑"/></m:naryPr>'
            f"<m:sub>{math('i')}</m:sub><m:sup/><m:e>{math('y')}</m:e></m:nary></m:oMath>",
            "∑_i y",
        ),
        (f'{run("page")}<w:r><w:br w:type="page"/></w:r>{run("two")}', "page two"),
        (f'{run("column")}<w:r><w:br w:type="column"/></w:r>{run("two")}', "column two"),
        (f"{run('tab')}<w:r><w:ptab/></w:r>{run('two')}", "tab two"),
        (f'<w:dir w:val="ltr">{run("this")}</w:dir>', "this"),
        (
            f"<w:r><w:ruby><w:rubyPr/><w:rt>{run('あめ')}</w:rt>"
            f"<w:rubyBase>{run('雨')}</w:rubyBase></w:ruby></w:r>",
            "雨",
        ),
        (run("this") + run(NO, "<w:vanish/>"), "this"),
        (run("this") + run(NO, '<w:rStyle w:val="Secret"/>'), "this"),
        (run("this", '<w:rStyle w:val="Ring"/>') + run(NO, '<w:rStyle w:val="Grandson"/>'), "this"),
        (run("this", '<w:rStyle w:val="Secret"/><w:vanish w:val="0"/>'), "this"),
        (f"<w:ins>{run('new')}</w:ins><w:del>{run('old')}</w:del>", "new"),
        (run("it") + '<w:r><w:footnoteReference w:id="1"/></w:r>', "it"),
        (run("this,") + run("4", '<w:vertAlign w:val="superscript"/>'), "this,"),
    ],
)
def test_word_reads_what_a_reader_sees(xml, text, caplog):
    content = word(f"<w:p>{run('See ')}{xml}{run(' for more. ' + B[0])}</w:p>")
    assert read(content, "x.docx") == [[f"See {text} for more.", B[0]]]
    assert not caplog.messages


def test_a_hidden_paragraph_style_and_a_hidden_paragraph_mark():
    styled = f'<w:p><w:pPr><w:pStyle w:val="Secret"/></w:pPr>{run(NO)}</w:p>'
    marked = f"<w:p><w:pPr><w:rPr><w:vanish/></w:rPr></w:pPr>{run(b)}</w:p>"
    assert [p.sentences for p in paragraphs(word(styled + marked), "x.docx")] == [B]


def test_what_was_dropped_from_a_word_document_is_a_warning(caplog):
    formula = f"<w:p><m:oMathPara><m:oMath>{math('x=1')}</m:oMath></m:oMathPara></w:p>"
    assert read(word(f"<w:p>{run(b)}</w:p>{formula}<w:altChunk/>"), "x.docx") == [B]
    (message,) = caplog.messages
    assert message.startswith("warning: x.docx: ")
    assert "oMathPara" in message and "altChunk" in message
