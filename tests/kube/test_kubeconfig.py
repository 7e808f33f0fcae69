import os

import pytest
import yaml

from trainready.kube.kubeconfig import choose_context


@pytest.fixture
def files(tmp_path):
    for name, current in (("plain", ""), ("staging", "staging"), ("production", "production")):
        (tmp_path / name).write_text(
            yaml.safe_dump({"current-context": current, "contexts": [{"name": name}]})
        )
    (tmp_path / "notes").write_text("hello")
    return lambda *names: os.pathsep.join(str(tmp_path / name) for name in names)


def test_the_first_file_with_a_current_context_wins(files):
    every = files("absent", "plain", "staging", "production")
    assert choose_context(every, None) == "staging"
    assert choose_context(every, "production") == "production"


@pytest.mark.parametrize(
    ("names", "context", "cause"),
    [
        (["absent"], None, "no such file"),
        (["notes"], None, "not a kubeconfig"),
        (["plain"], None, "no current context. Its contexts: plain"),
        (["plain", "staging"], "prod", "no context 'prod'. Its contexts: plain, staging"),
    ],
)
def test_errors_name_the_cause(files, names, context, cause):
    with pytest.raises(ValueError, match=cause):
        choose_context(files(*names), context)
