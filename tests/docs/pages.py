"""Finds the examples in a Markdown page, and runs them in this process."""

import contextlib
import os
import runpy
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from markdown_it import MarkdownIt

from lgan.cli import main

MARKER = "<!-- not run: "
SHELLS = ("sh", "bash", "shell", "")


@dataclass
class Block:
    language: str
    code: str
    line: int  # Of the opening fence, counted from 1.


def examples(text):
    """The page's Python and shell blocks, but for those that follow a marker with a reason."""
    tokens = MarkdownIt().parse(text)
    return [
        Block(token.info, token.content, token.map[0] + 1)
        for before, token in zip([None, *tokens], tokens, strict=False)
        if token.type == "fence" and token.info in ("python", *SHELLS) and not is_marker(before)
    ]


def is_marker(token):
    if token is None or token.type != "html_block" or not token.content.startswith(MARKER):
        return False
    return bool(token.content.removeprefix(MARKER).strip("-> \n"))


def run_page(page):
    namespace = {"__name__": "__main__"}
    for block in examples(page.read_text("utf-8")):
        if block.language == "python":
            # The padding gives tracebacks the page's own line numbers.
            exec(compile("\n" * block.line + block.code, page, "exec"), namespace)
            continue
        with contextlib.chdir(Path.cwd()):  # A `cd` lasts to the end of its block.
            for line in block.code.replace("\\\n", " ").splitlines():
                status = run_command(line)
                assert not status, f"{page.name}:{block.line}: `{line}` exited with {status}"


def run_command(line):
    """Runs lgan, cd and the scripts of examples/. Other programs are not lgan's to test."""
    try:
        match shlex.split(line, comments=True):
            case ["lgan", *arguments]:
                return main(arguments)
            case ["cd", folder]:
                os.chdir(folder)
            case ["python", script, *arguments] if Path(script).resolve().parent.name == "examples":
                with mock.patch.object(sys, "argv", [script, *arguments]):
                    sys.path.insert(0, str(Path(script).resolve().parent))
                    runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        return stop.code
    return 0
