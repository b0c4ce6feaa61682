import pytest

from metadata_assets.catalog import markdown

LINK = '<a href="{}" rel="noopener noreferrer">{}</a>'.format


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("one\ntwo<br/>three", "one<br>\ntwo<br>\nthree"),
        ('**<span style="font-size:16px">Big</span>**', "<strong>Big</strong>"),
        ("array<string> & order_line_id", "array&lt;string&gt; &amp; order_line_id"),
        ("[Deprecated]: https://example.com", "[Deprecated]: https://example.com"),
        ("[docs](https://example.com/?a&b)", LINK("https://example.com/?a&amp;b", "docs")),
        ("![plan](https://example.com/a.png)", LINK("https://example.com/a.png", "plan")),
        ("[@t](urn:li:tag:a)", LINK("/?q=urn%3Ali%3Atag%3Aa", "@t")),
        ("[x](javascript:alert(1))", "[x](javascript:alert(1))"),
        ("![x](data:image/png;base64,AA)", "![x](data:image/png;base64,AA)"),
        ("[x](//example.com)", "[x](//example.com)"),
        ("<script>a()</script>", "&lt;script&gt;a()&lt;/script&gt;"),
        ("<img src=x onerror=a()>", "&lt;img src=x onerror=a()&gt;"),
        ('<b onclick="a()">x</b>', "x"),
    ],
)
def test_markdown_is_rendered_and_html_never_is(text, html):
    assert markdown.to_html(text) == f"<p>{html}</p>\n"


def test_headings_stay_below_the_pages_own_and_tables_have_no_inline_style():
    html = markdown.to_html("# Title\n\n| a |\n|--:|\n| 1 |")
    assert "<h4>Title</h4>" in html and "<td>1</td>" in html


def test_a_very_long_description_stays_as_it_is():
    text = "<b>*a* " * markdown.MAX_LENGTH
    assert markdown.to_text(text) == text
    assert markdown.to_html(text).startswith("<pre><code>&lt;b&gt;*a* ")
