"""Writes commands.md and settings.md from the code: `python docs/reference.py`. A test keeps them current."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer.main
from curate_cli.main import app

from curate.settings import Settings

COMMANDS = """# Commands

Exit status: 0 when done, 2 for wrong input or usage, 1 for anything else, including a run that finished without being
able to read all its inputs. Progress goes to standard error, as bars on a terminal, or else a line every 15 seconds.
`curate --install-completion` sets up shell completion. An option that is called repeatable adds up when it is given
twice. Any other is refused, as are two values for one setting or one cap.

`run` and `embed` describe a whole run: what they leave out has its default. The other commands change only what they
are given, and the run [remembers it](run-folder.md#running-again); `evaluate` and `compare` never change the picks.
`IMAGES` and `TABLE` are described under [Inputs](inputs.md), and [Pick images](pick.md) explains the words.
"""
SETTINGS = """# Settings

A setting comes from, in rising order: its default, the recipe (a named file of settings, chosen with `--recipe`),
`--set table.key=value`, and a flag such as `--budget`.
`--set table.key=` unsets one. An unknown key or name is refused before any work, with the nearest valid one.

| Recipe | What differs from the defaults |
|---|---|
| `default` | Nothing |
| `quick` | 112 px and no [ECLE](#score) |
| `paper` | MAK as published: a ResNet-50 trained from scratch, once to score and once on the picks |
| a method's name | An example for that [training method](methods.md) |

Your own recipe is a UTF-8 TOML file, given as `--recipe mine.toml`:

```toml
[encoder]
model = "resnet50.a1_in1k"

[select]
budget = 2000
max_per = { site = 50 }
```
"""


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def commands_page() -> str:
    lines, options = [COMMANDS], {}
    for name, command in typer.main.get_command(app).commands.items():
        about, example = (" ".join(text.split()) for text in command.help.split("Example:"))
        arguments = [each.metavar or each.name.upper() for each in command.params if each.param_type_name == "argument"]
        own = [each for each in command.params if each.param_type_name == "option"]
        lines += [f"## {' '.join(['curate', name, *arguments])}\n", f"{about}\n", f"```text\n{example}\n```\n"]
        lines.append(f"Options: {', '.join(f'`{each.opts[0]}`' for each in own)}.\n")
        for each in own:
            options.setdefault(f"{each.opts[0]} {each.metavar or ''}".strip(), each.help or "")
    lines += ["## Options\n", row("Option", "Meaning"), "|---|---|"]
    return "\n".join([*lines, *(row(f"`{name}`", text) for name, text in sorted(options.items())), ""])


def choices_of(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices_of(part)]


def settings_page() -> str:
    lines, described = [SETTINGS], {}
    for table, values in Settings():
        lines += [f"## {table}\n", f"{type(values).__doc__}\n", row("Key", "Default", "Meaning"), "|---|---|---|"]
        for key, field in type(values).model_fields.items():
            text, default = " ".join(field.description.split()), getattr(values, key)
            first = described.setdefault(text, f"{table}.{key}")
            if choices := choices_of(field.annotation):
                text += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
            shown = (
                "unset"
                if default is None
                else f"`{json.dumps(round(default, 3) if isinstance(default, float) else default)}`"
            )
            lines.append(row(f"`{key}`", shown, text if first.startswith(table) else f"As `{first}`."))
        lines.append("")
    return "\n".join(lines)


PAGES = {"commands.md": commands_page, "settings.md": settings_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        Path(__file__).with_name(file).write_text(page())
