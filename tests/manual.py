"""The examples in the manual's pages: finding them, and running them as a reader would."""

import os
import re
import shlex

from tests.support import BIN, ROOT, invoke, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))

_CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def code_blocks(text, *languages):
    """The language and the code of each fenced block in one of these languages."""
    return [block for block in _CODE_BLOCK.findall(text) if block[0] in languages]


def command_named(name):
    if name == "odet-edge":
        from odet_edge.cli import main
    else:
        from odet_export.cli import main
    return main


class Guide:
    """Runs a guide's examples in order, in the current folder.

    `changes` maps text on the page to what a test runs in its place. Lines that start with one of
    `skipped` are not run, and nor is pip: `test_distribution.py` installs the package.
    """

    def __init__(self, name, changes=None, skipped=()):
        self._unread = (ROOT / "docs/guides" / name).read_text(encoding="utf-8")
        for old, new in (changes or {}).items():
            assert old in self._unread, f"{name} no longer has {old!r}"
            self._unread = self._unread.replace(old, new)
        self._skipped = ("pip ", *skipped)
        self.output = ""  # of the commands, from both streams
        self.variables = {}  # of the Python examples

    def follow(self, until=None):
        """Run the examples up to the heading `until`, or to the end of the page."""
        end = self._unread.index(until) if until else len(self._unread)
        text, self._unread = self._unread[:end], self._unread[end:]
        for language, code in code_blocks(text, "sh", "python"):
            if language == "python":
                exec(code, self.variables)
                continue
            for line in code.splitlines():
                if not line.startswith(self._skipped):
                    self.output += _run_line(line)
        return self


def _run_line(line):
    """Our own commands run in this process, which saves importing torch for each."""
    program, *arguments = shlex.split(line, comments=True)
    if program in ("odet-edge", "odet-export"):
        result = invoke(*arguments, command=command_named(program))
        assert result.exit_code == 0, f"{line}\n{result.output}"
        return result.output
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = run("bash", "-o", "pipefail", "-c", line, env=environment)
    return done.stdout + done.stderr
