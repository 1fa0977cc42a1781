import re

from protocol.config.load import parse_config
from tests import manual

PAGES = [manual.DOCS.parent / "README.md", *sorted(manual.DOCS.glob("*.md"))]


def test_the_references_are_current():
    for path, text in manual.pages():
        assert path.read_text() == text, "run `python -m tests.manual`"


def test_every_config_example_loads_with_no_warning():
    examples = [
        (page, text) for page in PAGES for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S)
    ]
    assert len(examples) > 5
    assert [warning for page, text in examples for warning in parse_config(text, page)[1]] == []


def test_every_link_leads_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
                assert anchor in slugs, f"{page.name}: {name}#{anchor}"
