"""Write the pages that are made from the code: `python docs/generate.py`."""

from collections.abc import Iterator
from pathlib import Path

from typer import Context
from typer.main import get_command

from evalrail.cli.app import app


def sections(command, context: Context) -> Iterator[str]:
    if not hasattr(command, "commands"):
        yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
        return
    for name, child in command.commands.items():
        yield from sections(child, Context(child, context, name))


def commands() -> str:
    root = get_command(app)
    head = (
        "# Commands\n\nThis page is written by `docs/generate.py` from each command's `--help`.\n"
    )
    return "\n".join([head, *sections(root, Context(root, None, "evalrail", terminal_width=100))])


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(commands())
