"""For MkDocs: completes commands.md with each command's own help."""

import contextlib
import io
import re

from skytree import cli


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "commands.md":
        return markdown
    names = re.findall(r"^    (\w+)  ", help_of(), re.MULTILINE)
    return markdown + "".join(f"\n## {name}\n\n```text\n{help_of(name)}```\n" for name in names)


def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        cli.main([*command, "--help"])
    return printed.getvalue()
