"""The tutorial shows what its code prints."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()


def test_each_block_prints_the_text_below_it(capsys):
    blocks, variables = re.findall(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE, re.DOTALL), {}
    assert blocks
    for code, shown in blocks:
        exec(code, variables)
        assert capsys.readouterr().out == shown
