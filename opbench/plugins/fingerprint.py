"""Digests of a user's files, by which a result knows the code that trained it."""

import ast
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..core.io import digest
from ..core.recipe import CALLABLE
from ..core.record import Change, SourceFile
from .registry import Code, Plugin

_MAIN_GUARD = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)


def sources_of(plugin: Plugin, code: Code) -> dict[str, SourceFile]:
    """The user's files that an operator has imported so far, by their modules' names."""
    sources = {
        name: SourceFile(
            path=Path(os.path.relpath(path, code.home)).as_posix(), syntax=syntax_digest(content)
        )
        for name, (path, content) in code.loaded.items()
    }
    if plugin.packed:
        sources[CALLABLE] = SourceFile(path=CALLABLE, syntax=plugin.packed.syntax)
    return sources


def needed_sources(plugin: Plugin, code: Code) -> dict[str, SourceFile]:
    """The files of a suite, loss, metric or optimiser. Of its own, only what it uses counts.

    So a model in the same file can be edited without retraining every other model.
    """
    sources = sources_of(plugin, code)
    if own := code.loaded.get(plugin.module):
        syntax = needed_syntax_digest(own.content, plugin.attribute)
        sources[plugin.module] = sources[plugin.module].replaced(syntax=syntax)
    return sources


def file_changes(
    old: Mapping[str, SourceFile], new: Mapping[str, SourceFile], home: Path
) -> tuple[Change, ...]:
    """The files that were edited, or else those that are newly imported.

    One that `new` lacks is read from the disk: only training or another grid may import it.
    """

    def is_same(name: str) -> bool:
        file = old[name]
        if file.syntax and name in new:
            return file.syntax == new[name].syntax
        path = Path(os.path.normpath(home / file.path))
        if not path.is_file():
            return False
        content = path.read_bytes()
        if file.syntax:
            return file.syntax == syntax_digest(content)
        return file.content in (digest(content), bytes_digest(content))

    edited = [
        Change(kind="file", name=file.path) for name, file in old.items() if not is_same(name)
    ]
    added = [Change(kind="import", name=file.path) for name, file in new.items() if name not in old]
    return tuple(edited or added)


def changed_files(changes: tuple[Change, ...]) -> str:
    """The files that some changes name, for a message."""
    return ", ".join("its code" if change.name == CALLABLE else change.name for change in changes)


def bytes_digest(content: bytes) -> str:
    """A digest of a text file, whichever line endings it has."""
    return digest(content.replace(b"\r\n", b"\n"))


@lru_cache(maxsize=4096)
def syntax_digest(content: bytes) -> str:
    """A digest of Python code, apart from comments, layout, docstrings and its `__main__` block."""
    try:
        return digest(_outline(ast.parse(content)))
    except (SyntaxError, ValueError):
        return bytes_digest(content)


def needed_syntax_digest(content: bytes, name: str) -> str:
    """A digest like `syntax_digest`, of the definition of this name and all that it leads to."""
    statements = [node for node in ast.parse(content).body if _outline(node) is not None]
    needed, kept = {name.partition(".")[0]}, []
    while found := [
        node for node in statements if node not in kept and (_bound(node) or needed) & needed
    ]:
        for statement in found:
            if isinstance(statement, ast.FunctionDef):
                # `@opbench.suite` declares how the samples are used, and not what they are.
                statement.decorator_list = [
                    node for node in statement.decorator_list if "suite(" not in ast.unparse(node)
                ]
            needed |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        kept += found
    return digest(_outline([node for node in statements if node in kept]))


def _bound(statement: ast.stmt) -> set[str]:
    """The names that a statement defines, if that is all it does."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Import(names=names) | ast.ImportFrom(names=names) if names[0].name != "*":
            return {(alias.asname or alias.name).partition(".")[0] for alias in names}
    return set()


def _outline(node: Any) -> Any:
    """A syntax tree as JSON holds it, without the empty fields that each Python version adds."""
    match node:
        case list():
            return [outline for item in node if (outline := _outline(item)) is not None]
        case ast.Expr(value=ast.Constant()) | ast.Pass():
            return None
        case ast.If(test=test, orelse=[]) if ast.dump(test) == _MAIN_GUARD:
            return None
        case ast.Constant(value=value):
            return repr(value)
        case ast.AST():
            fields = {
                name: _outline(value) for name, value in ast.iter_fields(node) if value is not None
            }
            return [
                type(node).__name__,
                {name: value for name, value in fields.items() if value != []},
            ]
    return repr(node)
