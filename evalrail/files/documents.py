"""The rows of a JSON or YAML document, which may sit under a wrapper key."""

from typing import IO, Any

from evalrail.errors import InputError, suggest
from evalrail.files.problems import listed, quoted
from evalrail.files.source import Rows, Source
from evalrail.files.yaml import parse_documents

NOT_A_ROW = 'a row must map names to values, as in {"input": "Hello"}.'


def wrapper_keys(document: Any, source: Source) -> list[str]:
    """Return the keys that lead to a document's rows: none if it is the rows, or is one row."""
    if source.under:
        keys = [source.under] if source.under in document else source.under.split(".")
        for key in keys:
            known = list(map(str, document)) if isinstance(document, dict) else []
            if key not in known or key not in document:
                hint = suggest(key, known) or "Remove `under`."
                raise InputError(f'{source.name}: there is no key "{key}". {hint}')
            document = document[key]
        return keys
    if not isinstance(document, dict):
        return []
    lists = {
        key: rows
        for key, rows in document.items()
        if isinstance(rows, list) and all(isinstance(row, dict) for row in rows[:1])
        if not source.recognises([key])
    }
    found = [key for key, rows in lists.items() if rows and source.recognises(rows[0])]
    if not found and not source.recognises(document):
        found = [key for key, rows in lists.items() if rows or len(lists) == 1]
    if len(found) > 1:
        mend = source.choose(f"under: {quoted(found[0])}")
        raise InputError(f"{source.name}: there are rows under {listed(found)}. {mend}")
    return found


def yaml_rows(text: IO[str], source: Source) -> Rows:
    documents = parse_documents(text.read(), source.name)
    for rows in documents:
        if isinstance(rows, dict) and (len(documents) == 1 or source.under):
            for key in wrapper_keys(rows, source):
                rows = rows[key]
        for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1):
            if isinstance(row, dict):
                yield getattr(row, "line", 1), {str(key): value for key, value in row.items()}
            elif row is not None:
                raise InputError(f"{source.name}, item {number}, {quoted(row)}: {NOT_A_ROW}")
