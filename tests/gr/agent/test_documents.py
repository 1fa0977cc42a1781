"""Notebooks, PDFs, spreadsheets and web search."""

import asyncio
import base64
import io
import json
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.agent.context import document_reader
from gr.agent.context.excerpts import ReadWindow
from gr.agent.extensions.notebook_edit import NotebookEdit
from gr.agent.tools.staged_changes import StagedFile
from gr.agent.tools.web import fetch
from protocol.errors import GraithError
from tests.gr.agent.conftest import call, edit, read
from tests.support.models import Anthropic, Gemini, Responses, Say

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
PAGE = "https://example.com/page"


def code(id, source, *outputs):
    run = {"execution_count": 1 if outputs else None, "id": id, "metadata": {}, "outputs": [*outputs]}
    return {"cell_type": "code", **run, "source": source.splitlines(keepends=True)}


def notebook(*cells, **style):
    whole = {"cells": cells, "metadata": {"cells": ["é"]}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(whole, **{"indent": 1, "ensure_ascii": False} | style) + "\n"


def notebook_edit(**arguments):
    return call("NotebookEdit", notebook_path="n.ipynb", **arguments)


def pdf(*pages, password=None):
    from pypdf import PdfWriter
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    for text in pages:
        page, stream = writer.add_blank_page(200, 200), ContentStream(None, None)
        font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
        page[NameObject("/Resources")] = named(Font=named(F=font))
        stream.set_data(f"BT /F 12 Tf ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    def cell(place, value):
        if isinstance(value, str):
            return f'<row><c r="{place}" t="inlineStr"><is><t>{value}</t></is></c></row>'
        return f'<row><c r="{place}"><v>{value}</v></c></row>'

    states = {"Hidden": "hidden"}
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(
        f'<sheet name="{name}" r:id="{name}" state="{states.get(name, "visible")}"/>' for name in sheets
    )
    links = "".join(
        f'<Relationship Id="{name}" Type="{kinds}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    top = f'<Relationship Id="a" Type="{kinds}/officeDocument" Target="xl/workbook.xml"/>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("_rels/.rels", f"<Relationships>{top}</Relationships>")
        archive.writestr(
            "xl/workbook.xml", f'<workbook xmlns:r="{kinds}"><sheets>{listed}</sheets></workbook>'
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, cells in sheets.items():
            rows = "".join(cell(*each) for each in cells.items())
            archive.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
            )
    return file.getvalue()


def test_a_notebook_is_read_as_cells_and_edited_in_place(agent, models):
    plot = code(
        "plot", "draw()", {"data": {"image/png": PNG, "text/plain": ["<Figure>"], "x/y": float("nan")}}
    )
    noisy = code(
        "noisy", "a = 'é'\nrun()", {"text": ["x" * 9000]}, {"traceback": ["\x1b[31mValueError\x1b[0m"]}
    )

    def saved(*cells):
        return ("\ufeff" + notebook(*cells).replace("\n", "\r\n")).encode()

    path = agent.write("n.ipynb", saved(noisy, plot, code("last", "")))
    agent.write("merged.ipynb", "<<<<<<< ours\n{")
    numbered = agent.write("old.ipynb", notebook(*(code("", text) for text in "abc")))
    delete = [
        call("NotebookEdit", file_path="old.ipynb", cell_id=f"cell-{n}", edit_mode="delete") for n in "12"
    ]

    unread, shown, paged, damaged, _, _, shifted, as_text, unknown, *_, inserted = agent.results(
        notebook_edit(cell_id="last", edit_mode="delete"),
        [read("n.ipynb"), read("n.ipynb", offset=2, limit=1), read("merged.ipynb"), read("old.ipynb")],
        [*delete, edit("n.ipynb", "draw()", 'draw("it")')],
        [
            notebook_edit(cell_id="first", new_source=""),
            notebook_edit(cell_id="noisy", new_source="b = 'ü'\nrun()"),
            notebook_edit(cell_id="last", edit_mode="delete"),
            notebook_edit(edit_mode="insert", cell_type="markdown", new_source="# Title"),
        ],
    )

    assert "you have not read it" in unread and "the ids are noisy, plot, last" in unknown
    shown = json.loads(shown)[0]  # With an image, a result is a list.
    assert shown.startswith('<cell id="noisy" type="code">\na = \'é\'\nrun()\n<output>\nxxx')
    assert "x\nValueError\n</output>" in shown and len(shown) < 2500 and PNG in models.turns[-1].body
    assert "[image/png]" in paged and "The file has 3 cells. Go on with offset 3." in paged
    assert damaged == "1\t<<<<<<< ours\n2\t{"
    assert "use NotebookEdit" in as_text and "read it again" in shifted
    assert numbered.read_text() == notebook(code("", "b"), code("", "c"))
    title = {"cell_type": "markdown", "id": inserted[-9:-1], "metadata": {}, "source": ["# Title"]}
    assert path.read_bytes() == saved(title, code("noisy", "b = 'ü'\nrun()"), plot)


@given(
    st.lists(st.text('a"\\[]{},\né', max_size=6), min_size=1, max_size=3),
    st.sampled_from([1, 2, "\t"]),
    st.booleans(),
    st.sampled_from(["replace", "insert", "delete"]),
    st.integers(0, 2),
)
def test_an_edited_notebook_is_as_its_own_writer_would_save_it(sources, indent, escapes, mode, index):
    cells, index = [code(f"c{n}", text) for n, text in enumerate(sources)], index % len(sources)
    file = StagedFile(*[notebook(*cells, indent=indent, ensure_ascii=escapes)] * 2)

    class Changes:
        def open(self, name, **demands):
            return file

    NotebookEdit("n.ipynb", f"c{index}", "ñ\n]", edit_mode=mode).stage(Changes())

    if mode == "insert":
        cells.insert(index + 1, code(json.loads(file.text)["cells"][index + 1]["id"], "ñ\n]"))
    else:
        cells[index : index + 1] = [code(f"c{index}", "ñ\n]")] * (mode == "replace")
    assert file.text == notebook(*cells, indent=indent, ensure_ascii=escapes)


def test_pdfs_and_spreadsheets_are_read_in_parts(agent):
    agent.write("a.pdf", pdf("One", "Two", "", "Four", password=""))
    agent.write("b.xlsx", workbook(Notes={}, Costs={"B2": "a\nb", "C2": 3, "B3": 0.1, "B4": "last"}))
    agent.write("vast.xlsx", workbook(Vast={"A1": 1, "XFD1048576": 2}))
    steps = [read("a.pdf", offset=2, limit=2), read("b.xlsx", sheet="Costs", offset=2, limit=2)]
    steps += [read("b.xlsx", sheet="Cost"), *[read("vast.xlsx")] * (sys.platform == "linux")]

    pages, rows, unknown, *vast = agent.results(steps)

    assert pages == "[Page 2]\nTwo\n[Page 3]\n(No text.)\n[The file has 4 pages. Go on with offset 4.]"
    assert rows.startswith("[Sheet Costs, of: Notes, Costs.")
    assert rows.endswith("\n2\t\ta\\nb\t3\n3\t\t0.1\n[The sheet has 4 rows. Go on with offset 4.]")
    assert "b.xlsx has no sheet 'Cost': its sheets are Notes, Costs" in unknown
    assert all("vast.xlsx is damaged" in each for each in vast)


def test_a_workbook_opens_at_a_sheet_that_shows():
    data = workbook(Hidden={}, Ids={"A1": 1234567890123456, "A2": 0.1 + 0.7})
    excerpt = document_reader.spreadsheet(data, ReadWindow(1, 10, 1000), "")
    assert excerpt.text.endswith("\n1\t1234567890123456\n2\t0.8")


def test_a_document_that_cannot_be_read_says_why(monkeypatch):
    def refusal(kind, data):
        with pytest.raises(GraithError) as raised:
            document_reader.excerpt_of(kind, ReadWindow(1, 10, 1000), "", data)
        return str(raised.value)

    assert "is encrypted" in refusal("PDF", pdf("One", password="secret"))
    assert "may be a scan" in refusal("PDF", pdf("", ""))
    assert "is damaged" in refusal("PDF", pdf("One")[:200])
    assert "is damaged" in refusal("spreadsheet", workbook(Empty={})[:200])
    assert "is encrypted" in refusal("spreadsheet", b"\xd0\xcf\x11\xe0" + bytes(600))
    monkeypatch.setitem(sys.modules, "pypdf", None)
    assert "graith[documents]" in refusal("PDF", b"%PDF-")


@pytest.fixture
def service():
    """Run a fake search service, which answers with each of `replies` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.asked.append((self.path, self.headers, body))
            status, reply = server.replies.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked, server.replies = f"http://127.0.0.1:{server.server_port}", [], []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_a_fetched_pdf_is_read(service, own_environment):
    service.replies.append((200, pdf("One", "Two")))
    output = asyncio.run(fetch(service.url, lambda host: None, "127.0.0.1".__eq__))
    assert output.text.endswith("[Page 1]\nOne\n[Page 2]\nTwo")


@pytest.mark.parametrize("api", ["searxng", "brave", "tavily"])
def test_a_search_service_is_asked_in_its_own_way(agent, service, api):
    agent.configure(f'[builtin.web_search]\napi = "{api}"\nurl = "{service.url}"')
    agent.world.env |= {"BRAVE_API_KEY": "brave-key", "TAVILY_API_KEY": "tavily-key"}
    hit = {"title": "Title", "url": PAGE}
    found = {"results": [hit | {"content": "R & D"}]}
    if api == "brave":
        found = {"web": {"results": [hit | {"description": "<strong>R</strong> &amp; D"}]}}
    service.replies += (
        (200, found),
        (403, {}),
        (200, []),
        (200, {"unresponsive_engines": [["ddg", "CAPTCHA"]]}),
    )

    text, refused, odd, blocked = agent.results(*[call("WebSearch", query="a&b c")] * 4)

    assert text == f"Title\n{PAGE}\nR & D" and f"{api} answered 403" in refused and "no results" in odd
    assert "ddg: CAPTCHA" in blocked
    path, headers, body = service.asked[0]
    assert (path, headers["X-Subscription-Token"] or headers["Authorization"], json.loads(body or "{}")) == {
        "searxng": ("/search?q=a%26b+c&format=json", None, {}),
        "brave": ("/?q=a%26b+c", "brave-key", {}),
        "tavily": ("/", "Bearer tavily-key", {"query": "a&b c", "max_results": 10}),
    }[api]


def with_search(wire, events):
    """Return the events of a plain answer, with those that the provider adds when it has searched."""
    page = {"url": PAGE, "title": "Title"}
    if wire is Gemini:
        grounding = {"webSearchQueries": ["q"], "groundingChunks": [{"web": {"uri": PAGE, "title": "Title"}}]}
        events[-1]["candidates"][0]["groundingMetadata"] = grounding
    elif wire is Anthropic:
        use = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
        found = [page | {"type": "web_search_result", "encrypted_content": "x"}]
        result = {"type": "web_search_tool_result", "tool_use_id": "s", "content": found}
        for index, block in enumerate([use, result], 1):
            events.insert(-2, {"type": "content_block_start", "index": index, "content_block": block})
            events.insert(-2, {"type": "content_block_stop", "index": index})
    else:
        note = page | {"type": "url_citation", "start_index": 0, "end_index": 5}
        place = {"item_id": events[2]["item_id"], "output_index": 0, "content_index": 0}
        events[3]["item"]["content"][0]["annotations"] = [note]
        events[3:3] = [
            {
                "type": "response.output_text.annotation.added",
                "annotation": note,
                "annotation_index": 0,
                **place,
            },
            {"type": "response.output_text.done", "text": "Found.", **place},
        ]
    return events


@pytest.mark.parametrize(
    ("model", "wire", "tool"),
    [
        ("anthropic", Anthropic, "web_search"),
        ("openai-responses", Responses, "web_search"),
        ("gemini", Gemini, "googleSearch"),
    ],
)
@pytest.mark.xdist_group("vendors")
def test_the_provider_searches_and_is_paid_for_it(agent, models, monkeypatch, model, wire, tool):
    def stream(parts, name, plain=wire.stream):
        return with_search(wire, [*plain(parts, name)]) if parts == [Say("Found.")] else plain(parts, name)

    monkeypatch.setattr(wire, "stream", stream)
    agent.use_vendors()
    models.play(
        call("WebSearch", query="news"), Say("Found."), call("WebSearch", query="more"), Say("Made up.")
    )

    envelope = agent.ask("-m", model, "--allowed-tools", "WebSearch")

    assert tool in json.dumps(models.turns[1].json["tools"]) and models.turns[1].texts("prompt") == ["news"]
    found, made_up = models.turns[-1].texts("result")
    assert "Found." in found and f"- Title {PAGE}" in found
    assert "answered with no search" in made_up and "Made up" not in made_up
    assert envelope["usage"]["inputTokens"] == 5000


def test_a_provider_that_cannot_search_says_what_can(agent, models):
    [result] = agent.results(call("WebSearch", query="news"))
    assert "custom/test cannot search the web" in result and "[builtin.web_search]" in result
