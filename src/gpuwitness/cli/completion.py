"""`gpuwitness completion`."""

import click
from click.shell_completion import shell_complete

from gpuwitness.cli import cli


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> int:
    """Print the completion script for a shell.

    \b
    Examples:
      eval "$(gpuwitness completion bash)"
      eval "$(gpuwitness completion zsh)"
      gpuwitness completion fish | source
    """
    return shell_complete(cli, {}, "gpuwitness", "_GPUWITNESS_COMPLETE", f"{shell}_source")
