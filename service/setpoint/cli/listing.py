"""How `--help` lists commands."""

from typing import Any

from typer.core import TyperGroup


class ListsInFull(TyperGroup):
    """A summary that is too long for its line is wrapped, where it would be cut short."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for command in self.commands.values():
            command.short_help = command.get_short_help_str(limit=1000)
        super().format_commands(ctx, formatter)
