"""The manual's pages, taken apart into commands, YAML and links."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]

_SHELLS = ("sh", "bash", "shell", "console", "")
_BEFORE_A_COMMAND = re.compile(r"\w+=.*|sudo|time|do|then|if|!|kubectl")
_NOT_RUN = re.compile(
    r"#|cat "
    r"|docker |\(cd manifests && kustomize |pip install "
    r"|ibstat |dcgmi |nvidia-smi "
    r"|(sudo |\w+=\S+ )?(make |\.venv/)|export TRAINREADY_|.*\$E2E_"
)
"""The lines that no test types: comments, installers, tools for real hardware, and the tests themselves."""
_VARIES = re.compile(r"\b\d+[smh]\b|\d+(?=GB/s)|(?<=ib_write_bw )\d+|gpu-\d+(, gpu-\d+)+")
"""What differs from one run to the next: ages, measured speeds and partners."""


@dataclass(frozen=True)
class Excerpt:
    place: str
    value: object
    comment: str = ""
    output: str = ""
    """What the page shows under the command."""

    def __str__(self):
        return self.place


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def _blocks(*languages):
    for page in PAGES:
        for token in _tokens(page):
            if token.type == "fence" and token.info.strip() in languages:
                yield page.relative_to(ROOT), token.map[0] + 2, token.content


def shell_lines():
    """Every line of shell. In a block with prompts, the other lines are the output of the one above."""
    for page, first, text in _blocks(*_SHELLS):
        prompted = re.search(r"^\$ ", text, re.MULTILINE)
        line = r"^\$ ((?:.*\\\n)*.+)\n((?:(?!\$ ).*\n)*)" if prompted else r"^((?:.*\\\n)*.+)()"
        for match in re.finditer(line, text, re.MULTILINE):
            number = first + text.count("\n", 0, match.start())
            yield Excerpt(f"{page}:{number}", match[1].replace("\\\n", " "), output=match[2])


def is_quoted_from(quoted, printed):
    """Whether a page's output is part of what was printed. `...` stands for text that the page leaves out."""

    def plain(text):
        return _VARIES.sub("N", " ".join(text.split()))

    parts = (re.escape(plain(part)) for part in quoted.split("..."))
    return bool(re.search(".*".join(parts), plain(printed)))


def programs():
    """The Python blocks."""
    return [Excerpt(f"{page}:{first}", text) for page, first, text in _blocks("python")]


def invocations(line):
    """The arguments of each trainready command in a line of shell."""
    if "trainready" not in line:
        return
    lexer = shlex.shlex(re.sub(r"\s\d?>&?\s*[^\s;|]+", "", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in [*lexer, ";"]:
        if word.strip("();<>|&"):
            if words or not _BEFORE_A_COMMAND.fullmatch(word):
                words.append(word)
            continue
        if words and Path(words[0]).name in ("trainready", "kubectl-trainready"):
            yield words[1:]
        words = []


def commands():
    return [
        Excerpt(line.place, arguments, line.value.partition(" # ")[2], line.output)
        for line in shell_lines()
        for arguments in invocations(line.value)
    ]


def needs_no_cluster(arguments):
    """Whether the trainready command with these arguments works on files alone."""
    from_a_file = arguments[0] == "init" and any(word.endswith(".yaml") for word in arguments)
    offline = arguments[0] in ("diagnose", "mfu") and "--job" not in arguments
    return from_a_file or "--help" in arguments or offline


def needs_a_cluster(line):
    if _NOT_RUN.match(line.value):
        return False
    calls = list(invocations(line.value))
    return not (calls and all(map(needs_no_cluster, calls)))


def documents():
    """YAML blocks, and the YAML files that a session shows with cat."""
    texts = [(f"{page}:{first}", text) for page, first, text in _blocks("yaml", "yml")]
    for page, first, text in _blocks(*_SHELLS):
        shown = re.findall(r"^\$ cat \S+\.ya?ml\n((?:(?!\$ ).*\n)+)", text, re.MULTILINE)
        texts += [(f"{page}:{first}", content) for content in shown]
    return [Excerpt(place, body) for place, text in texts for body in yaml.safe_load_all(text) if body]


def checks():
    """Those in the pages, and those in the files that the pages point to."""
    files = [ROOT / "healthcheck.yaml", *sorted((ROOT / "examples").rglob("*.yaml"))]
    shipped = [
        Excerpt(str(file.relative_to(ROOT)), body)
        for file in files
        for body in yaml.safe_load_all(file.read_text())
    ]
    return [
        d for d in [*documents(), *shipped] if "kind" in d.value and d.value["kind"] == "TrainingHealthCheck"
    ]


def fleets():
    return [d for d in documents() if "kind" not in d.value and {"profile", "faults", "pools"} & set(d.value)]


def links(page):
    for token in _tokens(page):
        for child in (token, *(token.children or ())):
            if child.type in ("link_open", "image"):
                yield child.attrs.get("href") or child.attrs["src"]
            elif child.type.startswith("html_"):
                yield from re.findall(r"(?:href|src|srcset)=\"([^\"]+)\"", child.content)


def anchors(page):
    """As GitHub makes them."""
    found, tokens = [], _tokens(page)
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[position + 1].children)
            found.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    return {f"{name}-{n}" if (n := found[:i].count(name)) else name for i, name in enumerate(found)}
